//! HTTP/1.1 to an upstream.
//!
//! The request's own task drives the connection. hyper's client would put another task and its
//! channels in between, and keep buffers for connections that are idle. With small bodies, the gateway
//! serves 7% more requests for each processor-second with this one. `differential` checks its parser.

#[cfg(test)]
mod differential;
mod download;
mod pool;
mod request;
mod response;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::StatusCode;
use http::request::Parts;

use self::download::Download;
pub(super) use self::pool::{Connection, Pool};
use self::request::RequestWriter;
pub(super) use self::response::MAX_HEAD;
use self::response::{Framing, Head};
use super::{Endpoint, Failure, Received, Target};
use crate::ResponseBody;
use crate::request_body::Reader;
use crate::stream::Stream;

pub(super) async fn send(
    endpoint: &Arc<Endpoint>,
    mut connection: Box<Connection>,
    request: &Parts,
    target: Target<'_>,
    body: Reader,
) -> Result<Received, Failure> {
    let mut writer = RequestWriter::new(request, &target, body);
    let mut may_be_stale = connection.is_reused;
    let Head { response, framing, keep_alive } = poll_fn(|cx| {
        writer.drive(cx, &mut connection.stream)?;
        poll_head(cx, &mut connection.stream, request, &mut may_be_stale)
    })
    .await?;

    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(Received::Switched(Box::new((response, connection.stream))));
    }
    let body = match framing {
        Framing::Length(length) if length <= connection.stream.unread.len() as u64 => {
            let mut whole = std::mem::take(&mut connection.stream.unread);
            if keep_alive && writer.is_complete() && whole.len() as u64 == length {
                endpoint.release(connection);
            }
            whole.truncate(length as usize);
            ResponseBody::whole(whole)
        }
        _ => {
            let return_to = keep_alive.then(|| endpoint.clone());
            ResponseBody::streamed(Download::new(connection, framing, writer, return_to))
        }
    };
    Ok(Received::Response(response.map(|()| body)))
}

fn poll_head(
    cx: &mut Context<'_>,
    stream: &mut Stream,
    request: &Parts,
    may_be_stale: &mut bool,
) -> Poll<Result<Head, Failure>> {
    loop {
        if let Some(head) =
            Head::take_final(&mut stream.unread, request).map_err(Failure::broken)?
        {
            return Poll::Ready(Ok(head));
        }
        let failure = match ready!(stream.poll_more(cx)) {
            Ok(1..) => {
                *may_be_stale = false;
                continue;
            }
            _ if *may_be_stale => Failure::Stale,
            Ok(0) => Failure::broken("it closed the connection"),
            Err(error) => Failure::broken(error),
        };
        return Poll::Ready(Err(failure));
    }
}
