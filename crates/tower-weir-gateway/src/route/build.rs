//! Making routes from a file's tables, and finding what is wrong with them.

use std::collections::HashMap;
use std::sync::Arc;

use http::{Method, StatusCode};
use tower_weir::Mock;
use tower_weir_config::{
    self as config, Decide, Located, Matcher, MockSource, PolicyError, PolicyFile, RouteFallback,
    UpstreamUrl,
};
use tower_weir_monitor::Meter;

use super::{Decider, Edits, Fallback, Handler, Rewrite, Route, Router, buffer, name};
use crate::proxy::{Forwarding, Proxy};
use crate::upstream::{Registry, Upstream};

type Table = Located<config::Route>;

pub(crate) struct Builder<'a> {
    file: &'a PolicyFile,
    upstreams: &'a mut Registry,
    /// Routes that name the same mock share it.
    mocks: Vec<(MockSource, Mock)>,
    /// What is flawed and yet can serve, such as parts of API descriptions.
    pub(crate) warnings: Vec<String>,
    /// The upstreams that can be ejected.
    pub(crate) ejectable: Vec<Arc<Upstream>>,
    forwarding: Forwarding,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(file: &'a PolicyFile, upstreams: &'a mut Registry) -> Self {
        Self {
            file,
            upstreams,
            mocks: Vec::new(),
            warnings: Vec::new(),
            ejectable: Vec::new(),
            forwarding: Forwarding::new(file),
        }
    }

    pub(crate) fn router(&mut self) -> Result<Router, PolicyError> {
        let file = self.file;
        let implied;
        let mut tables = &file.route;
        if tables.is_empty() && !file.mock.is_empty() {
            implied = "[[route]]\nmock = true".parse::<PolicyFile>()?;
            tables = &implied.route;
        }
        check_names_are_unique(file)?;
        let routes = tables.iter().map(|table| self.route(table)).collect::<Result<_, _>>()?;
        let unrouted = self.upstreams.meters.get(&Meter::NO_ROUTE.into(), None);
        self.upstreams.finish();
        let matcher = tables.iter().map(|table| table.matching()).collect();
        Ok(Router::new(matcher, routes, unrouted, name::is_read_by_a_rule(file)))
    }

    fn route(&mut self, table: &Table) -> Result<Route, PolicyError> {
        let source = &self.file.source;
        let handler = match (&*table.upstream, &*table.respond, &table.mock, table.decide) {
            ([_, ..], [], None, None) => self.proxy(&table.upstream, table)?,
            ([], [_, ..], None, None) => self.respond(table)?,
            ([], [], Some(mock), None) => self.mock(mock, table)?,
            ([], [], None, Some(style)) => self.decider(style, table),
            _ => {
                let cause =
                    "a route needs exactly one of `upstream`, `respond`, `mock` and `decide`";
                return Err(source.error(table, cause));
            }
        };
        if let Some((key, problem)) = pointless_key(table) {
            return Err(source.error_in(table, key, problem));
        }
        if table.buffer_body.is_some_and(|size| size.0 > buffer::MAX_TOTAL) {
            let cause = format!("at most {}MiB, which all uploads share", buffer::MAX_TOTAL >> 20);
            return Err(source.error_in(table, "buffer_body", cause));
        }
        let name = name::of(table);
        Ok(Route {
            meter: self.upstreams.meters.get(&name, None),
            name,
            max_body_size: table.max_body_size.map(|size| size.0),
            buffer_body: table.buffer_body.map(|size| size.0),
            share: table.share.map(|share| share.0),
            rewrite: Rewrite::new(table)
                .map_err(|(key, problem)| source.error_in(table, key, problem))?,
            forwarding: self.forwarding.clone(),
            request_headers: Edits::new(&table.request_headers, source)?,
            handler,
            fallback: table
                .fallback
                .as_ref()
                .map(|backup| self.fallback(backup, table))
                .transpose()?,
            response_headers: Edits::new(&table.response_headers, source)?,
        })
    }

    fn fallback(
        &mut self,
        backup: &Located<RouteFallback>,
        table: &Table,
    ) -> Result<Fallback, PolicyError> {
        let (handler, looks_like_success) = match (&*backup.upstream, backup.fixed(), &backup.mock)
        {
            ([_, ..], None, None) => (self.proxy(&backup.upstream, table)?, false),
            ([], Some(fixed), None) => {
                let response = fixed.response(StatusCode::SERVICE_UNAVAILABLE);
                let is_success = response.status().is_success();
                (Handler::Fixed(response), is_success)
            }
            ([], None, Some(mock)) => (self.mock(mock, table)?, true),
            _ => {
                let cause = "a fallback needs exactly one of `upstream`, `mock` and a fixed `status` or `body`";
                return Err(self.file.source.error(backup, cause));
            }
        };
        let mut methods: Vec<_> = backup.method.iter().map(|method| method.0.clone()).collect();
        if methods.is_empty() && looks_like_success {
            methods.push(Method::GET);
        }
        Ok(Fallback { handler, methods })
    }

    fn proxy(&mut self, urls: &[UpstreamUrl], table: &Table) -> Result<Handler, PolicyError> {
        let source = &self.file.source;
        let upstreams = urls.iter().map(|url| self.upstreams.get(url, table, source));
        let upstreams = upstreams.collect::<Result<Vec<_>, _>>().map_err(|problem| {
            source.error_in(table, if table.ca.is_some() { "ca" } else { "upstream" }, problem)
        })?;
        let has_peers = upstreams.len() > 1;
        let ejectable = upstreams.iter().filter(|it| has_peers || it.is_named() || it.is_checked());
        self.ejectable.extend(ejectable.cloned());
        let route = name::of(table);
        let meters = upstreams.iter().map(|it| self.upstreams.meters.get(&route, Some(it.name())));
        let meters = meters.collect();
        Ok(Handler::Proxy(Proxy::new(upstreams, meters, table)))
    }

    fn decider(&mut self, style: Decide, table: &Table) -> Handler {
        if self.file.trusted_proxies.is_empty() {
            let cause = "no one may ask this route: list the proxy in `trusted_proxies`";
            self.warnings.push(self.file.source.error_in(table, "decide", cause).to_string());
        }
        Handler::Decide(Decider { style, warnings: Default::default() })
    }

    fn respond(&mut self, table: &Table) -> Result<Handler, PolicyError> {
        let mock = Mock::from_respond(table, self.file)?;
        self.warnings.extend(mock.warnings());
        Ok(mock.constant_response().map_or(Handler::Mock(mock), Handler::Fixed))
    }

    fn mock(&mut self, wanted: &MockSource, table: &Table) -> Result<Handler, PolicyError> {
        if let Some((_, mock)) = self.mocks.iter().find(|(source, _)| source == wanted) {
            return Ok(Handler::Mock(mock.clone()));
        }
        let mock = Mock::from_policy(wanted, self.file)
            .map_err(|error| self.file.source.error_in(table, "mock", error))?;
        self.warnings.extend(mock.warnings());
        self.mocks.push((wanted.clone(), mock.clone()));
        Ok(Handler::Mock(mock))
    }
}

fn check_names_are_unique(file: &PolicyFile) -> Result<(), PolicyError> {
    let mut seen = HashMap::new();
    for table in &file.route {
        if let Some(earlier) = table.name.as_ref().and_then(|name| seen.insert(&name.0, table)) {
            let cause = format!("the route on line {} has this name", file.source.line(earlier));
            return Err(file.source.error_in(table, "name", cause));
        }
    }
    Ok(())
}

/// A key that would do nothing, and why.
fn pointless_key(route: &config::Route) -> Option<(&'static str, &'static str)> {
    let for_upstreams = [
        ("timeout", route.timeout.is_some()),
        ("try_timeout", route.try_timeout.is_some()),
        ("connect_timeout", route.connect_timeout.is_some()),
        ("tries", route.tries.is_some()),
        ("retry_budget", route.retry_budget.is_some()),
        ("health", route.health.is_some()),
        ("protocol", route.protocol.is_some()),
        ("ca", route.ca.is_some()),
        ("preserve_host", route.preserve_host.is_some()),
        ("fallback", route.fallback.is_some()),
    ];
    if route.health.as_ref().is_some_and(|health| health.every.is_some() && health.path.is_none()) {
        return Some(("health", "`every` needs the `path` to check, such as \"/healthz\""));
    }
    let for_bodies = [("max_body_size", route.max_body_size), ("buffer_body", route.buffer_body)];
    if let Some((key, _)) =
        for_bodies.iter().find(|(_, size)| size.is_some() && route.decide.is_some())
    {
        return Some((key, "a `decide` route is sent no body"));
    }
    let (key, _) =
        for_upstreams.into_iter().find(|&(_, is_set)| is_set && route.upstream.is_empty())?;
    Some((key, "only a route with an `upstream` has one"))
}

/// The routes that an earlier one keeps from ever matching.
pub(crate) fn unreachable(file: &PolicyFile) -> impl Iterator<Item = PolicyError> {
    let matcher: Matcher = file.route.iter().map(|route| route.matching()).collect();
    let takes_all = |at: usize| file.route[at].share.is_none_or(|share| share.0 >= 1.0);
    let shadowed: Vec<_> = matcher.shadowed(takes_all).collect();
    shadowed.into_iter().map(|(at, earlier)| {
        let line = file.source.line(&file.route[earlier]);
        let cause = format!(
            "this route can never match: the one on line {line} takes all its requests; put this one first"
        );
        file.source.error(&file.route[at], cause)
    })
}
