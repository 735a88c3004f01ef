//! The gateway as a tower service: a file's rules in front of its routes.

use std::convert::Infallible;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, thread};

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, Either};
use http::header::HOST;
use http::{HeaderValue, Request, Response};
use pin_project_lite::pin_project;
use tower::{Layer, Service};
use tower_weir::policy::{Policy, PolicyPermit};
use tower_weir::{BuildError, Monitor, PolicyLayer};
use tower_weir_config::{Decide, Gateway as Settings, PolicyError, PolicyFile, WatchList, Watcher};
use tower_weir_monitor::{MeteredBody, Timer};

use crate::compile::{Compiled, tls_files};
use crate::extensions::{AnsweredBy, Routing, RoutingSlot};
use crate::proxy::Forwarding;
use crate::reload::Reloader;
use crate::request_id::{self, X_REQUEST_ID};
use crate::route::{self, Edits, Preparation, Router};
use crate::server::Admin;
use crate::tls::ServerCertificate;
use crate::{Server, proxy};

type Protected = Policy<Router>;
type Incoming = Request<axum::body::Body>;
type ProtectedResponse = <Protected as Service<Incoming>>::Response;
type ProtectedBody = tower_weir_core::ResponseBody<crate::ResponseBody, PolicyPermit>;

/// A policy file's rules and routes, as a tower service that other layers can wrap.
///
/// ```no_run
/// use tower_weir_gateway::{Gateway, termination};
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let gateway = Gateway::watch("weir.toml")?;
/// gateway.bind()?.serve(gateway, termination()?).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Gateway(Arc<Inner>);

struct Inner {
    snapshot: Arc<ArcSwap<Snapshot>>,
    settings: Settings,
    planned_in_flight: usize,
    certificate: Option<Arc<ServerCertificate>>,
    watcher: Option<Watcher>,
    /// Without a watcher to own it, this keeps what the reloader holds alive.
    _reloader: Option<Reloader>,
}

/// What a reload replaces, in one step.
pub(crate) struct Snapshot {
    policy: PolicyLayer,
    service: Protected,
    forwarding: Forwarding,
    response_headers: Option<Arc<Edits>>,
}

impl Snapshot {
    pub(crate) fn new(policy: &PolicyLayer, compiled: &Compiled) -> Self {
        let response_headers = compiled.response_headers.clone();
        let service = policy.layer(compiled.router.clone());
        Self {
            policy: policy.clone(),
            service,
            forwarding: compiled.forwarding.clone(),
            response_headers,
        }
    }
}

impl Gateway {
    /// Serves this policy, which never changes.
    pub fn new(file: &PolicyFile) -> Result<Self, PolicyError> {
        Self::start(file, None)
    }

    /// Serves the policy in this file, and follows changes to it and to its certificates. While
    /// the file has a mistake, the last good policy serves.
    pub fn watch(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        let path = path.as_ref().to_owned();
        let mut files = WatchList::default();
        files.add(&path);
        let file = PolicyFile::read(&path)?;
        tls_files(&file).iter().for_each(|path| files.add(path));
        Self::start(&file, Some((path, files)))
    }

    /// Reads the file again now, changed or not. It does nothing unless the gateway [watches](Self::watch) one.
    pub fn reload(&self) {
        if let Some(watcher) = &self.0.watcher {
            watcher.trigger();
        }
    }

    fn start(
        file: &PolicyFile,
        watched: Option<(PathBuf, WatchList)>,
    ) -> Result<Self, PolicyError> {
        // Outside the caller's runtime, so that Redis is connected once, from its own thread.
        let policy = thread::scope(|scope| scope.spawn(|| PolicyLayer::from_file(file)).join());
        let policy = policy.unwrap_or_else(|panic| resume_unwind(panic))?;
        if let Some(token) = &file.gateway.admin_token {
            let refuse = |error: BuildError| {
                file.source.error_in(&file.gateway, "admin_token", error.problem())
            };
            policy.monitor().set_admin_token(token.expose()).map_err(refuse)?;
        }
        let mut compiled = Compiled::to_serve(file, Default::default())?;
        let snapshot = Arc::new(ArcSwap::from_pointee(Snapshot::new(&policy, &compiled)));
        let certificate = compiled.certificate.take().map(Arc::new);
        let mut reloader = Reloader::new(file, compiled, &policy, &snapshot, certificate.clone());
        let (watcher, reloader) = match watched {
            None => (None, Some(reloader)),
            Some((path, files)) => {
                let watcher = files.watch(move |files| reloader.reload(&path, files));
                let failed =
                    |error| file.source.error_overall(format!("cannot be watched: {error}"));
                (Some(watcher.map_err(failed)?), None)
            }
        };
        let slots =
            file.concurrency.iter().map(|rule| rule.max.saturating_add(rule.queue.unwrap_or(0)));
        Ok(Self(Arc::new(Inner {
            snapshot,
            settings: (*file.gateway).clone(),
            planned_in_flight: slots.max().unwrap_or(0),
            certificate,
            watcher,
            _reloader: reloader,
        })))
    }

    /// Listens as the file's `[gateway]` says, on the admin address too if it has one.
    pub fn bind(&self) -> io::Result<Server> {
        let Inner { settings, certificate, .. } = &*self.0;
        let mut server = Server::with_settings(settings, self.0.planned_in_flight)?;
        server.tls = certificate.clone().map(ServerCertificate::acceptor);
        let admin = settings.admin.map(|address| Admin::bind(address, self.monitor()));
        server.admin = admin.transpose()?.map(Box::new);
        Ok(server)
    }

    /// What the admin page shows. Layers made in code can be added to it.
    pub fn monitor(&self) -> Monitor {
        self.0.snapshot.load().policy.monitor()
    }
}

impl Service<Incoming> for Gateway {
    type Response = Response<MeteredBody<ProtectedBody>>;
    type Error = Infallible;
    type Future = ResponseFuture<
        Either<
            <Protected as Service<Incoming>>::Future,
            BoxFuture<'static, Result<ProtectedResponse, Infallible>>,
        >,
    >;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Incoming) -> Self::Future {
        let (mut head, mut body) = request.into_parts();
        proxy::note_deadline(&mut head);
        let snapshot = self.0.snapshot.load();
        let mut service = snapshot.service.clone();
        let preparation = service.get_ref().prepare(&mut head, &mut body);
        let meter = service.get_ref().meter(&preparation);
        let timer = Timer::start(meter.clone());
        let request_id = request_id::ensure(&mut head.headers);
        let Preparation { route, buffer, decide } = preparation;
        if let Some(RoutingSlot(routing)) = head.extensions.get() {
            routing.get_or_init(|| Routing {
                client: snapshot.forwarding.client(&head),
                host: head.headers.get(HOST).cloned(),
                route: route.map(|_| meter.route().clone()),
                request_id: request_id.clone(),
            });
        }
        // The router is always ready, and the policy only passes that on.
        let response = match buffer {
            None => Either::Left(service.call(Request::from_parts(head, body))),
            Some(limit) => Either::Right(Box::pin(async move {
                let body = route::buffer_body(&mut head, body, limit).await;
                service.call(Request::from_parts(head, body)).await
            }) as _),
        };
        ResponseFuture {
            response,
            timer_and_id: Some((timer, request_id)),
            decide,
            headers: snapshot.response_headers.clone(),
        }
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").finish_non_exhaustive()
    }
}

pin_project! {
    /// The future of a [`Gateway`]'s response.
    #[derive(Debug)]
    pub struct ResponseFuture<F> {
        #[pin]
        response: F,
        timer_and_id: Option<(Timer, HeaderValue)>,
        decide: Option<Decide>,
        headers: Option<Arc<Edits>>,
    }
}

impl<F: Future<Output = Result<Response<B>, Infallible>>, B> Future for ResponseFuture<F> {
    type Output = Result<Response<MeteredBody<B>>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Ok(mut response) = ready!(this.response.poll(cx));
        if let Some(style) = *this.decide {
            route::decide::finish(style, &mut response);
        }
        let (mut timer, request_id) =
            this.timer_and_id.take().expect("a future is not polled after it has finished");
        if let Some(AnsweredBy(upstream)) = response.extensions().get() {
            timer.move_to(upstream.clone());
        }
        // An app that returns an id of its own has that one in its logs.
        response.headers_mut().entry(&X_REQUEST_ID).or_insert(request_id);
        if let Some(edits) = this.headers {
            edits.apply(response.headers_mut());
        }
        Poll::Ready(Ok(timer.finish(response)))
    }
}
