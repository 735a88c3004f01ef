//! Bytes both ways after an upgrade, as for WebSocket.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONNECTION, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, split};
use tokio::time::timeout;

use super::headers::{self, Sender};
use crate::ResponseBody;
use crate::stream::Stream;
use crate::upstream::Failure;

/// Joins the client to an upstream that has answered 101.
pub(super) fn open(
    request: &mut Parts,
    mut response: Response<()>,
    upstream: Stream,
) -> Result<Response<ResponseBody>, Failure> {
    let asked = request.extensions.remove::<OnUpgrade>();
    let asked = asked.filter(|_| request.headers.contains_key(UPGRADE));
    let (Some(client), Some(protocol)) = (asked, response.headers().get(UPGRADE).cloned()) else {
        return Err(Failure::broken("a 101 that was not asked for, or that names no protocol"));
    };
    headers::drop_unwanted(response.headers_mut(), Sender::Trusted);
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
    response.headers_mut().insert(UPGRADE, protocol);
    let tunnel = tokio::spawn(async move {
        if let Ok(client) = client.await {
            relay(client, upstream).await;
        }
    });
    // An empty body that ends with the tunnel, so that layers hold their slots until then.
    let until_closed = stream::once(tunnel).filter_map(async |_| None::<io::Result<Frame<Bytes>>>);
    Ok(response.map(|()| ResponseBody::streamed(StreamBody::new(until_closed))))
}

/// A client that has finished may go on listening. One whose upstream has finished must leave.
async fn relay(client: Upgraded, upstream: Stream) {
    const TIME_TO_LEAVE: Duration = Duration::from_secs(2);
    let (from_client, to_client) = split(TokioIo::new(client));
    let (from_upstream, to_upstream) = split(upstream);
    let mut up = pin!(pour(from_client, to_upstream));
    let mut down = pin!(pour(from_upstream, to_client));
    tokio::select! {
        poured = &mut up => match poured {
            Ok(()) => drop(down.await),
            Err(_) => drop(timeout(TIME_TO_LEAVE, down).await),
        },
        _ = &mut down => drop(timeout(TIME_TO_LEAVE, up).await),
    }
}

async fn pour(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    copy(&mut from, &mut to).await?;
    to.shutdown().await
}
