//! The three ways in which a guarded service deals with requests, replies and refusals.

use std::any::Any;
use std::cell::Cell;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;

use super::ResponseBody;
use super::answer::{Answer, answer};
use crate::{Clock, Denial, Error, Outcome, Permit, Refusal, Reply, upload};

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

    fn inspect<T>(request: Req, look: impl FnOnce(&Parts) -> T) -> (Req, T);
    fn attend_upload(request: &mut Req, permit: &mut P, clock: &Clock);
    fn respond(response: Res, permit: Option<P>) -> Self::Response;
    fn fail(error: E) -> Self::Error;
    fn refuse(request: Req, denial: Denial) -> Self::Refusing;
    fn poll_refusal(
        refusing: &mut Self::Refusing,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Self::Response, Self::Error>>;
}

thread_local! {
    /// Set as a refusal is returned as an error. An outer layer cannot look into an error of
    /// unknown type, so this is how it knows, in the same poll, not to count a failure.
    pub(super) static JUST_REFUSED: Cell<bool> = const { Cell::new(false) };
}

macro_rules! reads_http {
    () => {
        type Response = Response<ResponseBody<R, P>>;

        #[inline(always)]
        fn inspect<T>(request: Request<B>, look: impl FnOnce(&Parts) -> T) -> (Request<B>, T) {
            let (head, body) = request.into_parts();
            let seen = look(&head);
            (Request::from_parts(head, body), seen)
        }

        #[inline(always)]
        fn attend_upload(request: &mut Request<B>, permit: &mut P, clock: &Clock) {
            upload::attend(request, permit, clock);
        }

        #[inline(always)]
        fn respond(response: Response<R>, permit: Option<P>) -> Self::Response {
            ResponseBody::follow(response, permit)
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
            denial.refusal
        }

        fn poll_refusal(
            refusal: &mut Refusal,
            _: &mut Context<'_>,
        ) -> Poll<Result<Self::Response, Error<E>>> {
            JUST_REFUSED.set(true);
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
        answer.as_mut().poll(cx).map(|response| Ok(response.map(ResponseBody::local)))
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

impl<Req, Res: Any, E, P: Permit> Handles<Req, Res, E, P> for AsErrors {
    type Response = Res;

    refuses_with_errors!(Req);

    fn inspect<T>(request: Req, look: impl FnOnce(&Parts) -> T) -> (Req, T) {
        static EMPTY: LazyLock<Parts> = LazyLock::new(|| Request::new(()).into_parts().0);
        (request, look(&EMPTY))
    }

    fn attend_upload(_: &mut Req, _: &mut P, _: &Clock) {}

    fn respond(response: Res, permit: Option<P>) -> Res {
        if let Some(permit) = permit {
            let outcome = permit.classify(Reply::Value(&response));
            permit.settle(outcome.unwrap_or(Outcome::Success));
        }
        response
    }
}
