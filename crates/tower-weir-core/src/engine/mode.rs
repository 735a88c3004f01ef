//! The three ways in which a guarded service deals with requests, replies and refusals.

use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;

use super::answer::{Answer, answer};
use super::classify::{TOLD, Told, settle_as_told};
use super::watch::Seen;
use super::{ResponseBody, head};
use crate::{Clock, Denial, Error, Permit, Refusal, grpc, upload};

/// HTTP, where a refusal is a response and the inner error type is kept.
#[derive(Debug)]
pub enum AsResponses {}

/// HTTP, where a refusal is an [`Error`].
#[derive(Debug)]
pub enum AsHttpErrors {}

/// Any request and response, unread, where a refusal is an [`Error`].
#[derive(Debug)]
pub enum AsErrors {}

pub trait Mode {
    /// A refusal on its way to the caller.
    type Refusing: Unpin;
}

/// How a mode treats a service from `Req` to `Res` or `E`.
pub trait Handles<Req, Res, E, P>: Mode {
    type Response;
    type Error;

    fn head(request: &Req) -> &Parts;
    fn note_wait(_request: &mut Req, _waited: Duration) {}
    fn attend_upload(request: &mut Req, permit: &mut P, clock: &Clock);
    /// Reads the response where it lies, and settles the permit unless it stays with the body.
    fn observe(response: &mut Res, permit: &mut Option<P>) -> Seen;
    fn respond(response: Res, seen: Seen, permit: &mut Option<P>) -> Self::Response;
    fn fail(error: E) -> Self::Error;
    fn refuse(request: Req, denial: Denial) -> Self::Refusing;
    fn poll_refusal(
        refusing: &mut Self::Refusing,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Self::Response, Self::Error>>;
}

macro_rules! reads_http {
    () => {
        type Response = Response<ResponseBody<R, P>>;

        #[inline(always)]
        fn head(request: &Request<B>) -> &Parts {
            head::of_request(request)
        }

        fn note_wait(request: &mut Request<B>, waited: Duration) {
            grpc::shorten_timeout(request.headers_mut(), waited);
        }

        #[inline(always)]
        fn attend_upload(request: &mut Request<B>, permit: &mut P, clock: &Clock) {
            upload::attend(request, permit, clock);
        }

        #[inline(always)]
        fn observe(response: &mut Response<R>, permit: &mut Option<P>) -> Seen {
            Seen::of(response, permit)
        }

        #[inline(always)]
        fn respond(response: Response<R>, seen: Seen, permit: &mut Option<P>) -> Self::Response {
            ResponseBody::follow(response, seen, permit)
        }
    };
}

macro_rules! refuses_with_errors {
    ($request:ty) => {
        type Error = Error<E>;

        fn fail(error: E) -> Error<E> {
            Error::Inner(error)
        }

        fn refuse(_: $request, denial: Denial) -> Refusal {
            denial.0.refusal
        }

        fn poll_refusal(
            refusal: &mut Refusal,
            _: &mut Context<'_>,
        ) -> Poll<Result<Self::Response, Error<E>>> {
            TOLD.set(Some(Told::Refused));
            Poll::Ready(Err(Error::Refused(refusal.clone())))
        }
    };
}

impl Mode for AsResponses {
    type Refusing = Answer;
}

impl<B, R, E, P> Handles<Request<B>, Response<R>, E, P> for AsResponses
where
    B: 'static,
    R: Body<Data = Bytes>,
    P: Permit,
{
    type Error = E;

    reads_http!();

    fn fail(error: E) -> E {
        error
    }

    fn refuse(request: Request<B>, denial: Denial) -> Answer {
        answer(request, denial)
    }

    fn poll_refusal(answer: &mut Answer, cx: &mut Context<'_>) -> Poll<Result<Self::Response, E>> {
        answer.poll(cx).map(|response| Ok(response.map(ResponseBody::local)))
    }
}

impl Mode for AsHttpErrors {
    type Refusing = Refusal;
}

impl<B, R, E, P> Handles<Request<B>, Response<R>, E, P> for AsHttpErrors
where
    B: 'static,
    R: Body<Data = Bytes>,
    P: Permit,
{
    reads_http!();
    refuses_with_errors!(Request<B>);
}

impl Mode for AsErrors {
    type Refusing = Refusal;
}

impl<Req, Res, E, P: Permit> Handles<Req, Res, E, P> for AsErrors {
    type Response = Res;

    refuses_with_errors!(Req);

    fn head(_: &Req) -> &Parts {
        static EMPTY: LazyLock<Parts> = LazyLock::new(|| Request::new(()).into_parts().0);
        &EMPTY
    }

    fn attend_upload(_: &mut Req, _: &mut P, _: &Clock) {}

    fn observe(_: &mut Res, permit: &mut Option<P>) -> Seen {
        settle_as_told(permit, false);
        Seen::default()
    }

    fn respond(response: Res, _: Seen, _: &mut Option<P>) -> Res {
        response
    }
}
