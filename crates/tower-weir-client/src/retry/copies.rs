//! Making a request's body again, as the type that the inner service takes.
//!
//! A layer cannot build a body of a type that it does not know. So, as core does with uploads, this
//! recognises the usual types, and any other is sent once.

use std::any::{Any, type_name};
use std::convert::Infallible;
use std::error::Error;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Once;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{BodyExt, Empty, Full};

use super::replay::{self, Replay};
use crate::BoxError;

type Erased = UnsyncBoxBody<Bytes, BoxError>;
type Reader = replay::Reader<Erased>;

/// The source of a request's body for its later tries.
pub(super) enum Copies<B> {
    None,
    /// The body is all in memory.
    Cloned {
        original: B,
        clone: fn(&mut B) -> B,
        is_within_bound: bool,
    },
    Recorded {
        replay: Replay<Erased>,
        wrap: fn(Reader) -> B,
    },
}

impl<B: Body + 'static> Copies<B> {
    /// Prepares to copy `body`, and gives the body for the first try.
    pub(super) fn of(body: B, max_size: usize) -> (Self, B) {
        // Each test of the type is settled at compile time.
        macro_rules! cloned {
            ($type:ty) => {
                if (&body as &dyn Any).is::<$type>() {
                    return Self::cloned(body, max_size, |body| {
                        cast(as_type::<$type>(body).clone())
                    });
                }
            };
        }
        macro_rules! recorded {
            ($type:ty, $wrap:expr) => {
                if (&body as &dyn Any).is::<$type>() {
                    let wrap = |reader| cast::<$type, B>($wrap(reader));
                    return Self::recorded(cast::<B, $type>(body), max_size, wrap);
                }
            };
        }
        macro_rules! boxed {
            ($error:ty, $adapt:expr) => {
                recorded!(BoxBody<Bytes, $error>, |reader| BoxBody::new($adapt(reader)));
                recorded!(UnsyncBoxBody<Bytes, $error>, |reader| UnsyncBoxBody::new($adapt(reader)));
            };
        }

        cloned!(Full<Bytes>);
        cloned!(Empty<Bytes>);
        cloned!(String);
        #[cfg(feature = "axum")]
        recorded!(axum::body::Body, axum::body::Body::new);
        #[cfg(feature = "tonic")]
        recorded!(tonic::body::Body, tonic::body::Body::new);
        #[cfg(feature = "reqwest")]
        {
            // reqwest follows a 307, and makes its own safe retries, only for plain bytes.
            let known = (&body as &dyn Any).downcast_ref::<reqwest::Body>();
            if known.is_some_and(|body| body.as_bytes().is_some()) {
                return Self::cloned(body, max_size, |body| {
                    let body = as_type::<reqwest::Body>(body);
                    let bytes = crate::middleware::take_bytes(body);
                    *body = bytes.clone().into();
                    cast(reqwest::Body::from(bytes))
                });
            }
            recorded!(reqwest::Body, reqwest::Body::wrap);
        }
        boxed!(BoxError, std::convert::identity);
        boxed!(Infallible, OwnErrors::new);
        boxed!(std::io::Error, OwnErrors::new);
        #[cfg(feature = "hyper")]
        boxed!(hyper::Error, OwnErrors::new);

        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            tracing::warn!(
                target: "tower_weir",
                "requests with a body of type {} are never retried: turn on tower-weir's `tonic`, \
                 `axum` or `reqwest` feature for their bodies, or use `Full<Bytes>` or a `BoxBody`",
                type_name::<B>()
            );
        });
        (Self::None, body)
    }

    fn cloned(mut original: B, max_size: usize, clone: fn(&mut B) -> B) -> (Self, B) {
        let is_within_bound = original.size_hint().lower() <= max_size as u64;
        let first = clone(&mut original);
        (Self::Cloned { original, clone, is_within_bound }, first)
    }

    fn recorded<T>(body: T, max_size: usize, wrap: fn(Reader) -> B) -> (Self, B)
    where
        T: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (replay, first) = Replay::new(body.map_err(Into::into).boxed_unsync(), max_size);
        (Self::Recorded { replay, wrap }, wrap(first))
    }

    /// Whether there is a body for another try. One over the bound is sent only once, so there is
    /// only if it never left.
    pub(super) fn is_replayable(&self, never_left: bool) -> bool {
        match self {
            Self::None => false,
            Self::Cloned { is_within_bound, .. } => *is_within_bound || never_left,
            Self::Recorded { replay, .. } => replay.is_replayable(),
        }
    }

    /// The body for a try that follows one that has ended.
    pub(super) fn for_retry(&mut self) -> Option<B> {
        match self {
            Self::None => None,
            Self::Cloned { original, clone, .. } => Some(clone(original)),
            Self::Recorded { replay, wrap } => replay.reader().map(*wrap),
        }
    }

    /// The body for a try that runs beside another.
    pub(super) fn for_hedge(&mut self) -> Option<B> {
        match self {
            Self::None => None,
            Self::Cloned { original, clone, is_within_bound } => {
                is_within_bound.then(|| clone(original))
            }
            Self::Recorded { replay, wrap } => replay.concurrent_reader().map(*wrap),
        }
    }

    /// Whether some try is known to have begun to send the body.
    pub(super) fn has_begun(&self) -> bool {
        matches!(self, Self::Recorded { replay, .. } if replay.has_begun())
    }
}

const SAME_TYPE: &str = "the type was checked before";

/// `value` as `U`, which is the same type as `T`.
fn cast<T: 'static, U: 'static>(value: T) -> U {
    as_type::<Option<U>>(&mut Some(value)).take().expect(SAME_TYPE)
}

fn as_type<T: 'static>(value: &mut dyn Any) -> &mut T {
    value.downcast_mut().expect(SAME_TYPE)
}

/// A reader for a body whose error type has no way to say that its try was given up. Such a reader
/// stalls instead, as to end would pass a part of the body off as the whole.
struct OwnErrors<E>(Reader, PhantomData<fn() -> E>);

impl<E> OwnErrors<E> {
    fn new(reader: Reader) -> Self {
        Self(reader, PhantomData)
    }
}

impl<E: Error + 'static> Body for OwnErrors<E> {
    type Data = Bytes;
    type Error = E;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, E>>> {
        match ready!(Pin::new(&mut self.0).poll_frame(cx)).transpose() {
            Ok(frame) => Poll::Ready(frame.map(Ok)),
            Err(error) => error.downcast().map_or(Poll::Pending, |own| Some(Err(*own)).into()),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
