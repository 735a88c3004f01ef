//! Upstreams that behave, and upstreams that do not.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::extract::Request;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Barrier;

use super::Client;
use super::client::field;

/// Serves HTTP/1 and HTTP/2, and gives its URL.
pub(crate) async fn serve(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

/// Answers with the request: its method and target, its version and headers, and its body.
pub(crate) async fn echo() -> String {
    serve(Router::new().fallback(async |request: Request| {
        let (head, body) = request.into_parts();
        let mut text = format!("{} {}\nversion: {:?}\n", head.method, head.uri, head.version);
        for (name, value) in &head.headers {
            text += &format!("{name}: {}\n", value.to_str().unwrap());
        }
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        format!("{text}body: {}\n", String::from_utf8_lossy(&body))
    }))
    .await
}

/// Answers only when this many requests are waiting.
pub(crate) fn gathering(count: usize) -> Router {
    let all_here = Arc::new(Barrier::new(count));
    Router::new().fallback(async move || _ = all_here.wait().await)
}

/// A port that refuses connections, and that no other test can take.
pub(crate) struct Dead {
    pub(crate) url: String,
    _socket: TcpSocket,
}

impl Dead {
    pub(crate) fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        Self { url: format!("http://{}", socket.local_addr().unwrap()), _socket: socket }
    }
}

/// Reads each request whole and answers with fixed bytes.
#[derive(Clone)]
pub(crate) struct Scripted {
    pub(crate) url: String,
    reply: Arc<Mutex<String>>,
    requests: Arc<AtomicUsize>,
    connections: Arc<AtomicUsize>,
}

impl Scripted {
    /// At the end of a reply, this makes it close the connection.
    pub(crate) const CLOSE: &str = "<close>";

    pub(crate) fn status(status: u16, body: &str) -> String {
        format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    }

    pub(crate) async fn answering(status: u16, body: &str) -> Self {
        Self::new(Self::status(status, body)).await
    }

    pub(crate) async fn hanging() -> Self {
        Self::new("").await
    }

    pub(crate) async fn new(reply: impl Into<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            reply: Arc::new(Mutex::new(reply.into())),
            requests: Arc::default(),
            connections: Arc::default(),
        };
        let shared = upstream.clone();
        tokio::spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                shared.connections.fetch_add(1, SeqCst);
                tokio::spawn(shared.clone().converse(Client(BufReader::new(tcp))));
            }
        });
        upstream
    }

    async fn converse(self, mut peer: Client) {
        while let Ok([_, ..]) = peer.0.fill_buf().await {
            let head = peer.read_through("\r\n\r\n").await;
            let length = field(&head, "content-length").map_or(0, |length| length.parse().unwrap());
            peer.read_exactly(length).await;
            self.requests.fetch_add(1, SeqCst);
            let reply = self.reply.lock().clone();
            let sent = peer.0.write_all(reply.trim_end_matches(Self::CLOSE).as_bytes()).await;
            if sent.is_err() || reply.ends_with(Self::CLOSE) {
                return;
            }
        }
    }

    pub(crate) fn set(&self, reply: impl Into<String>) {
        *self.reply.lock() = reply.into();
    }

    pub(crate) fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}
