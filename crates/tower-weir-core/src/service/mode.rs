//! The modes of a guarded service: what it can read, and whether a refusal is a response or an error.

use std::any::type_name;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;

use super::body::BodyHooks;
use super::refuse::Refusing;
use super::{ResponseBody, nested};
use crate::guard::settle;
use crate::report::Mistake;
use crate::{Error, Outcome, Permit, RefusalResponse, Reporter, RequestHead, deadline, upload};

/// The default mode: the service speaks HTTP, and a refusal is a response.
#[derive(Clone, Copy, Debug, Default)]
pub struct AsResponses;

/// The mode of `.http_errors()`: the service speaks HTTP, and a refusal is an [`Error`].
#[derive(Clone, Copy, Debug, Default)]
pub struct AsHttpErrors;

/// The mode of `.errors()`: requests and responses are not read, and a refusal is an [`Error`].
#[derive(Clone, Copy, Debug, Default)]
pub struct AsErrors;

/// The mode of `.errors().classify(..)`: like [`AsErrors`], with a closure that gives each outcome.
#[derive(Clone, Copy, Debug)]
pub struct AsClassifiedErrors<C>(pub(crate) C);

/// A mode that fits a service from `Req` to `Res` or `E`, for a guard whose permit is `P`.
///
/// Only this crate can implement it.
#[diagnostic::on_unimplemented(
    message = "this layer cannot wrap a service from `{Req}` to `{Res}`",
    label = "not an HTTP service",
    note = "a refusal is an HTTP response, so the service must take an `http::Request` and return an `http::Response`",
    note = "for any other service, call `.errors()` on the layer"
)]
pub trait Mode<Req, Res, E, P: Permit>: Clone {
    /// The guarded service's response.
    type Response;
    /// The guarded service's error.
    type Error;

    #[doc(hidden)]
    fn head(_request: &Req) -> RequestHead<'_> {
        RequestHead::opaque()
    }

    /// Takes the request apart for `read`, and puts it back together.
    #[doc(hidden)]
    fn with_parts<T>(request: Req, read: impl FnOnce(&Parts) -> T) -> (Req, T) {
        (request, read(RequestHead::empty_parts()))
    }

    #[doc(hidden)]
    fn after_wait(_request: &mut Req, _waited: Duration) {}

    #[doc(hidden)]
    fn before_call(_request: &mut Req, _permit: &mut P, _reporter: &Reporter) {}

    /// Settles the permit, or takes it for the response's body. The result is read in place, since
    /// each move of one is a call of `memcpy`.
    #[doc(hidden)]
    fn observe(&self, result: &mut Result<Res, E>, permit: &mut Option<P>) -> BodyHooks<P>;

    #[doc(hidden)]
    fn wrap_response(response: Res, hooks: BodyHooks<P>) -> Self::Response;

    #[doc(hidden)]
    fn wrap_error(error: E) -> Self::Error;

    #[doc(hidden)]
    fn refuse(_request: Req, refusal: RefusalResponse) -> Refusing {
        Refusing::Plain(Some(refusal))
    }

    #[doc(hidden)]
    fn poll_refusal(
        refusing: &mut Refusing,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Self::Response, Self::Error>>;
}

/// The part of [`Mode`] that the two HTTP modes share.
macro_rules! reads_http {
    () => {
        type Response = Response<ResponseBody<R, P>>;

        #[inline]
        fn head(request: &Request<B>) -> RequestHead<'_> {
            request.into()
        }

        #[inline]
        fn with_parts<T>(request: Request<B>, read: impl FnOnce(&Parts) -> T) -> (Request<B>, T) {
            let (parts, body) = request.into_parts();
            let output = read(&parts);
            (Request::from_parts(parts, body), output)
        }

        fn after_wait(request: &mut Request<B>, waited: Duration) {
            deadline::update_timeouts(request.headers_mut(), |left| left.saturating_sub(waited));
        }

        #[inline]
        fn before_call(request: &mut Request<B>, permit: &mut P, reporter: &Reporter) {
            permit.on_request(request.extensions_mut());
            upload::wrap(request, permit, reporter.clock());
        }

        #[inline]
        fn observe(
            &self,
            result: &mut Result<Response<R>, E>,
            permit: &mut Option<P>,
        ) -> BodyHooks<P> {
            let Ok(response) = result else { return settled(permit, Outcome::Failure) };
            BodyHooks::of(response, permit)
        }

        #[inline]
        fn wrap_response(response: Response<R>, hooks: BodyHooks<P>) -> Self::Response {
            response.map(|body| ResponseBody::inner(body, hooks))
        }
    };
}

/// The part of [`Mode`] that the three error modes share.
macro_rules! refuses_with_errors {
    () => {
        type Error = Error<E>;

        fn wrap_error(error: E) -> Error<E> {
            Error::Inner(error)
        }

        fn poll_refusal(
            refusing: &mut Refusing,
            _: &mut Context<'_>,
        ) -> Poll<Result<Self::Response, Error<E>>> {
            let Some(mut refusal) = refusing.take_refusal() else { return Poll::Pending };
            nested::mark(&mut refusal);
            Poll::Ready(Err(Error::Refused(refusal)))
        }
    };
}

impl<B, R, E, P> Mode<Request<B>, Response<R>, E, P> for AsResponses
where
    B: 'static,
    R: Body<Data = Bytes>,
    P: Permit,
{
    type Error = E;

    reads_http!();

    fn wrap_error(error: E) -> E {
        error
    }

    fn refuse(request: Request<B>, refusal: RefusalResponse) -> Refusing {
        Refusing::start(request, refusal)
    }

    fn poll_refusal(
        refusing: &mut Refusing,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Self::Response, E>> {
        refusing.poll_response(cx).map(|response| Ok(response.map(ResponseBody::buffered)))
    }
}

impl<B, R, E, P> Mode<Request<B>, Response<R>, E, P> for AsHttpErrors
where
    B: 'static,
    R: Body<Data = Bytes>,
    P: Permit,
{
    reads_http!();
    refuses_with_errors!();
}

impl<Req, Res, E, P: Permit> Mode<Req, Res, E, P> for AsErrors {
    type Response = Res;

    refuses_with_errors!();

    // `Res` need not be `'static`, so its name is all that can be known of it.
    fn before_call(_: &mut Req, permit: &mut P, reporter: &Reporter) {
        let name = type_name::<Res>();
        if (name.starts_with("http::response::") || name.starts_with("reqwest::"))
            && permit.needs_outcome()
        {
            reporter.warn_of(Mistake::UnreadResponse);
        }
    }

    fn observe(&self, result: &mut Result<Res, E>, permit: &mut Option<P>) -> BodyHooks<P> {
        settled(permit, if result.is_ok() { Outcome::Success } else { Outcome::Failure })
    }

    fn wrap_response(response: Res, _: BodyHooks<P>) -> Res {
        response
    }
}

impl<C, Req, Res, E, P> Mode<Req, Res, E, P> for AsClassifiedErrors<C>
where
    C: Fn(&Result<Res, E>) -> Outcome + Clone,
    P: Permit,
{
    type Response = Res;

    refuses_with_errors!();

    fn observe(&self, result: &mut Result<Res, E>, permit: &mut Option<P>) -> BodyHooks<P> {
        if permit.is_none() { BodyHooks::none() } else { settled(permit, self.0(result)) }
    }

    fn wrap_response(response: Res, _: BodyHooks<P>) -> Res {
        response
    }
}

#[inline]
fn settled<P: Permit>(permit: &mut Option<P>, outcome: Outcome) -> BodyHooks<P> {
    settle(permit, outcome);
    BodyHooks::none()
}
