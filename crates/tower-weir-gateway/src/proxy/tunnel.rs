//! Bytes both ways after an upgrade, as for WebSocket.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Response;
use http::header::UPGRADE;
use http::request::Parts;
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};

use crate::ResponseBody;
use crate::stream::Stream;
use crate::upstream::Failure;

/// Once one side has closed, the tunnel ends when the other has been silent for this long. A
/// half-close looks the same as a close, so only data that keeps coming shows that it is in use.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(2);
/// While the upstream does not read, nor do we, and a client's close would go unseen for ever.
const UPSTREAM_WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// Joins the client to an upstream that has answered 101.
pub(super) fn open(
    request: &mut Parts,
    mut response: Response<()>,
    upstream: Stream,
) -> Result<Response<ResponseBody>, Failure> {
    let both_agree =
        request.headers.contains_key(UPGRADE) && response.headers().contains_key(UPGRADE);
    let Some(client) = request.extensions.remove::<OnUpgrade>().filter(|_| both_agree) else {
        return Err(Failure::broken("a 101 that was not asked for, or that names no protocol"));
    };
    super::drop_last_hop(&mut response);
    let tunnel = tokio::spawn(async move {
        if let Ok(client) = client.await {
            relay(client, upstream).await;
        }
    });
    // An empty body that ends with the tunnel, so that layers hold their slots until then.
    let until_closed = stream::once(tunnel).filter_map(async |_| None::<io::Result<Frame<Bytes>>>);
    Ok(response.map(|()| ResponseBody::streamed(StreamBody::new(until_closed))))
}

async fn relay(client: Upgraded, upstream: Stream) {
    let (from_client, to_client) = split(TokioIo::new(client));
    let (from_upstream, to_upstream) = split(upstream);
    let half_closed = SetOnce::new();
    let up = async {
        _ = copy(from_client, to_upstream, UPSTREAM_WRITE_TIMEOUT, &half_closed).await;
        _ = half_closed.set(());
    };
    let down = async {
        // The client's socket enforces `stall_timeout` by itself.
        _ = copy(from_upstream, to_client, Duration::MAX, &half_closed).await;
        _ = half_closed.set(());
    };
    tokio::join!(up, down);
}

/// Copies one direction to its end, and passes the close on.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    write_timeout: Duration,
    half_closed: &SetOnce<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; 8 << 10];
    loop {
        let silence = async {
            half_closed.wait().await;
            sleep(HALF_CLOSED_TIMEOUT).await;
        };
        let length = tokio::select! {
            biased;
            read = from.read(&mut buffer) => read.unwrap_or(0),
            () = silence => 0,
        };
        if length == 0 {
            return timeout(write_timeout, to.shutdown()).await?;
        }
        let write = async {
            to.write_all(&buffer[..length]).await?;
            to.flush().await
        };
        timeout(write_timeout, write).await??;
    }
}
