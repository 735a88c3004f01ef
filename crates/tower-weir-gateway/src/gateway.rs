//! The gateway as a tower service: a file's rules in front of its routes.

use std::convert::Infallible;
use std::panic::resume_unwind;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, thread};

use arc_swap::ArcSwap;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower::{Layer, Service};
use tower_weir::policy::Policy;
use tower_weir::{Monitor, PolicyLayer};
use tower_weir_config::{Gateway as Settings, PolicyError, PolicyFile, WatchList, Watcher};

use crate::plan::{Plan, tls_files};
use crate::reload::Reloader;
use crate::route::{Edits, Router};
use crate::server::Admin;
use crate::tls::Identity;
use crate::{Server, proxy};

type Guarded = Policy<Router>;
type Incoming = Request<axum::body::Body>;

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
    site: Arc<ArcSwap<Site>>,
    settings: Settings,
    planned_in_flight: usize,
    identity: Option<Arc<Identity>>,
    /// For its monitor, which every successor shares.
    first_policy: PolicyLayer,
    _keep: Box<dyn Send + Sync>,
}

/// What a reload replaces, in one step.
pub(crate) struct Site {
    service: Guarded,
    response_headers: Option<Arc<Edits>>,
}

impl Site {
    pub(crate) fn new(policy: &PolicyLayer, plan: &Plan) -> Self {
        let response_headers = plan.response_headers.clone();
        Self { service: policy.layer(plan.router.clone()), response_headers }
    }
}

impl Gateway {
    /// Serves this policy, which never changes.
    pub fn new(file: &PolicyFile) -> Result<Self, PolicyError> {
        Self::start(file, Ok)
    }

    /// Serves the policy in this file, and follows changes to it and to its certificates. While
    /// the file has a mistake, the last good policy serves.
    pub fn watch(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        let (path, mut files) = (path.as_ref().to_owned(), WatchList::default());
        files.add(&path);
        let file = PolicyFile::read(&path)?;
        tls_files(&file).iter().for_each(|path| files.add(path));
        Self::start(&file, |mut reloader| -> Result<Watcher, _> {
            let watching = files.watch(move |files| reloader.reload(&path, files));
            watching
                .map_err(|error| file.source.error_overall(format!("cannot be watched: {error}")))
        })
    }

    /// What `keep` makes of the reloader lives as long as the gateway.
    fn start<K: Send + Sync + 'static>(
        file: &PolicyFile,
        keep: impl FnOnce(Reloader) -> Result<K, PolicyError>,
    ) -> Result<Self, PolicyError> {
        // Outside the caller's runtime, so that Redis is connected once, from its own thread.
        let policy = thread::scope(|scope| scope.spawn(|| PolicyLayer::from_file(file)).join());
        let policy = policy.unwrap_or_else(|panic| resume_unwind(panic))?;
        let mut plan = Plan::to_serve(file, Default::default())?;
        let site = Arc::new(ArcSwap::from_pointee(Site::new(&policy, &plan)));
        let identity = plan.identity.take().map(Arc::new);
        let reloader = Reloader::new(file, plan, &policy, &site, identity.clone());
        let slots =
            file.concurrency.iter().map(|rule| rule.max.saturating_add(rule.queue.unwrap_or(0)));
        Ok(Self(Arc::new(Inner {
            site,
            settings: (*file.gateway).clone(),
            planned_in_flight: slots.max().unwrap_or(0),
            identity,
            first_policy: policy,
            _keep: Box::new(keep(reloader)?),
        })))
    }

    /// Listens as the file's `[gateway]` says, on the admin address too if it has one.
    pub fn bind(&self) -> io::Result<Server> {
        let Inner { settings, identity, .. } = &*self.0;
        let mut server = Server::with_settings(settings, self.0.planned_in_flight)?;
        server.tls = identity.clone().map(Identity::acceptor);
        let admin = settings.admin.map(|address| Admin::bind(address, self.monitor()));
        server.admin = admin.transpose()?.map(Box::new);
        Ok(server)
    }

    /// What the admin page shows. Layers made in code can be added to it.
    pub fn monitor(&self) -> Monitor {
        self.0.first_policy.monitor()
    }
}

impl Service<Incoming> for Gateway {
    type Response = <Guarded as Service<Incoming>>::Response;
    type Error = Infallible;
    type Future = ResponseFuture<<Guarded as Service<Incoming>>::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Incoming) -> Self::Future {
        let (mut head, body) = request.into_parts();
        proxy::note_deadline(&mut head);
        let site = self.0.site.load();
        site.service.get_ref().prepare(&mut head);
        // The router is always ready, and the policy only passes that on.
        let response = site.service.clone().call(Request::from_parts(head, body));
        ResponseFuture { response, headers: site.response_headers.clone() }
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
        headers: Option<Arc<Edits>>,
    }
}

impl<F: Future<Output = Result<Response<B>, Infallible>>, B> Future for ResponseFuture<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let Ok(mut response) = ready!(this.response.poll(cx));
        if let Some(edits) = this.headers {
            edits.apply(response.headers_mut());
        }
        Poll::Ready(Ok(response))
    }
}
