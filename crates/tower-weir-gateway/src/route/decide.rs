//! `decide` routes: judging a request that another proxy describes, and does not send.
//!
//! This is the protocol of nginx's `auth_request`, Caddy's `forward_auth` and Traefik's
//! `ForwardAuth`. Any 2xx admits the request.

use http::header::{CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderName, Method, Response, StatusCode, Uri};
use tower_weir::policy::RateLimitsOnly;
use tower_weir_config::Decide;
use tower_weir_core::{Refusal, grpc, key};

use crate::problem::Problem;
use crate::proxy::Forwarding;
use crate::throttled_log::ThrottledLog;
use crate::{ResponseBody, request_check, target};

/// Tells nginx's `error_page` the status that the 403 stands for.
const X_WEIR_STATUS: HeaderName = HeaderName::from_static("x-weir-status");

pub(super) struct Decider {
    pub(super) style: Decide,
    pub(super) warnings: ThrottledLog,
}

/// A response extension: the request got past every rule.
#[derive(Clone, Copy)]
struct Admitted;

impl Decider {
    /// Turns the proxy's subrequest into the client's request, which it describes.
    pub(super) fn restore_request(
        &self,
        request: &mut Parts,
        forwarding: &Forwarding,
    ) -> Result<(), Problem> {
        let bad = |detail| Problem(StatusCode::BAD_REQUEST, detail);
        request.extensions.insert(RateLimitsOnly);
        // A gRPC call is refused with a 200, which the proxy would take for a yes.
        if grpc::flavor(&request.headers).is_some() {
            request.headers.remove(CONTENT_TYPE);
        }
        let peer = key::peer_ip(&*request);
        if !forwarding.trusts(peer) {
            let peer = peer.map(|peer| peer.to_string()).unwrap_or_default();
            self.warnings
                .warn(format_args!("{peer} asks for decisions: add it to `trusted_proxies`"));
            return Err(bad("only a trusted proxy may ask for a decision"));
        }
        let headers = &request.headers;
        // A proxy that appends its value to the client's puts its own last.
        let last_value = |name: &str| {
            let value = headers.get_all(name).iter().next_back();
            if value.is_none() {
                self.warnings.warn(format_args!("a proxy asks for decisions without `{name}`"));
            }
            value
        };
        let method = last_value("x-forwarded-method").map(|it| Method::from_bytes(it.as_bytes()));
        let method = method.transpose().map_err(|_| bad("X-Forwarded-Method is not a method"))?;
        let uri = last_value("x-forwarded-uri").map(|it| target::parse(it.as_bytes()).ok_or(()));
        let uri: Option<Uri> =
            uri.transpose().map_err(|()| bad("X-Forwarded-Uri is not a path"))?;
        let host = headers.get_all("x-forwarded-host").iter().next_back().cloned();

        // On a copy, so that a subrequest that makes no sense is answered as itself.
        let mut described = request.clone();
        described.method = method.unwrap_or(described.method);
        described.uri = uri.unwrap_or(described.uri);
        if let Some(host) = host {
            described.headers.insert(HOST, host);
        }
        request_check::check(&mut described)?;
        *request = described;
        Ok(())
    }
}

pub(super) fn admit() -> Response<ResponseBody> {
    let mut response = Response::default();
    response.extensions_mut().insert(Admitted);
    response
}

/// Gives a refusal a status that the proxy takes for one.
pub(crate) fn finish<B>(style: Decide, response: &mut Response<B>) {
    let refusal = response.extensions().get::<Refusal>();
    let is_malformed = refusal.is_none() && response.status() == StatusCode::BAD_REQUEST;
    if is_malformed || response.extensions().get::<Admitted>().is_some() {
        return;
    }
    // A rule's fallback may be a 2xx.
    if response.status().is_success() {
        let status = refusal.map(Refusal::status);
        *response.status_mut() = status.unwrap_or(StatusCode::TOO_MANY_REQUESTS);
    }
    match style {
        Decide::ForwardAuth => {}
        // `auth_request` turns any other refusal into a 500.
        Decide::Nginx => {
            let status = std::mem::replace(response.status_mut(), StatusCode::FORBIDDEN);
            response.headers_mut().insert(X_WEIR_STATUS, status.as_u16().into());
        }
    }
}
