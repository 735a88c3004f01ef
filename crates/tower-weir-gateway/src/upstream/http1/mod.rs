//! HTTP/1.1 to an upstream.
//!
//! The request's own task drives the connection. hyper's client would put another task and its
//! channels in between, and keep buffers for connections that are idle.

mod download;
mod head;
mod pool;
mod sending;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Response, StatusCode};

use self::download::{Download, Framing};
use self::head::Head;
pub(super) use self::pool::{Connection, Pool};
use self::sending::Sending;
use super::{Failure, Target, Upstream};
use crate::ResponseBody;
use crate::proxy::Reader;
use crate::stream::Stream;

pub(crate) enum Reply {
    Response(Response<ResponseBody>),
    /// A 101, and the connection that now speaks another protocol.
    Switched(Box<(Response<()>, Stream)>),
}

pub(super) async fn send(
    upstream: &Arc<Upstream>,
    mut connection: Box<Connection>,
    request: &Parts,
    target: Target<'_>,
    body: Reader,
) -> Result<Reply, Failure> {
    let mut sending = Sending::new(request, &target, body);
    let mut is_untouched = connection.is_reused;
    let Head { response, framing, keep_alive } = poll_fn(|cx| {
        sending.drive(cx, &mut connection.stream)?;
        poll_head(cx, &mut connection.stream, request, &mut is_untouched)
    })
    .await?;

    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(Reply::Switched(Box::new((response, connection.stream))));
    }
    let body = match framing {
        Framing::Length(length) if length <= connection.stream.unread.len() as u64 => {
            let mut whole = std::mem::take(&mut connection.stream.unread);
            if keep_alive && sending.is_complete() && whole.len() as u64 == length {
                upstream.keep(connection);
            }
            whole.truncate(length as usize);
            ResponseBody::whole(whole)
        }
        _ => {
            let home = keep_alive.then(|| upstream.clone());
            ResponseBody::streamed(Download::new(connection, framing, sending, home))
        }
    };
    Ok(Reply::Response(response.map(|()| body)))
}

/// Reads up to the final head, past any informational ones.
fn poll_head(
    cx: &mut Context<'_>,
    stream: &mut Stream,
    request: &Parts,
    is_untouched: &mut bool,
) -> Poll<Result<Head, Failure>> {
    loop {
        while let Some(head) = Head::take(&mut stream.unread, request).map_err(Failure::broken)? {
            if !matches!(head.response.status().as_u16(), 100 | 102..200) {
                return Poll::Ready(Ok(head));
            }
        }
        let failure = match ready!(stream.poll_more(cx)) {
            Ok(1..) => {
                *is_untouched = false;
                continue;
            }
            _ if *is_untouched => Failure::Stale,
            Ok(0) => Failure::broken("it closed the connection"),
            Err(error) => Failure::broken(error),
        };
        return Poll::Ready(Err(failure));
    }
}
