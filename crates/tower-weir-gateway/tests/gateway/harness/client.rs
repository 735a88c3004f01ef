//! An HTTP/1 client that sends exactly the bytes it is given, and an ordinary one for HTTP/2.

use std::net::SocketAddr;

use axum::body::Body;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{PATIENCE, Weir};

pub(crate) struct Client(pub(crate) BufReader<TcpStream>);

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Answer {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        field(&self.head, name)
    }

    /// A header of the request, as the [`echo`](super::echo) upstream saw it.
    pub(crate) fn echoed(&self, name: &str) -> Option<&str> {
        field(&self.body, name)
    }

    /// The request's method and target, as the [`echo`](super::echo) upstream saw them.
    pub(crate) fn echoed_line(&self) -> &str {
        self.body.lines().next().unwrap_or_default()
    }
}

pub(super) fn field<'a>(lines: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = lines.lines().filter_map(|line| line.split_once(": "));
    fields.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

impl Client {
    pub(crate) async fn connect(address: SocketAddr) -> Self {
        let tcp = TcpStream::connect(address).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        Self(BufReader::new(tcp))
    }

    pub(crate) async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    /// `line` is the method and the target. Each of the `headers` ends in CRLF.
    pub(crate) async fn ask(&mut self, line: &str, headers: &str, body: &str) -> Answer {
        let length = match body.len() {
            0 => String::new(),
            length => format!("Content-Length: {length}\r\n"),
        };
        self.send(format!("{line} HTTP/1.1\r\nHost: shop.test\r\n{headers}{length}\r\n{body}"))
            .await;
        if line.starts_with("HEAD") { self.head().await } else { self.answer().await }
    }

    pub(crate) async fn get(&mut self, path: &str) -> Answer {
        self.ask(&format!("GET {path}"), "", "").await
    }

    pub(crate) async fn head(&mut self) -> Answer {
        let head = self.read_through("\r\n\r\n").await;
        Answer { status: head[9..12].parse().unwrap(), head, body: String::new() }
    }

    /// A chunked body's trailers are added to the head.
    pub(crate) async fn answer(&mut self) -> Answer {
        let mut answer = self.head().await;
        if let Some(length) = answer.header("content-length") {
            answer.body = self.read_exactly(length.parse().unwrap()).await;
        } else if answer.header("transfer-encoding").is_some() {
            while let Some(chunk) = self.chunk().await {
                answer.body += &chunk;
            }
            while let trailer = self.read_through("\r\n").await
                && trailer != "\r\n"
            {
                answer.head += &trailer;
            }
        }
        answer
    }

    pub(crate) async fn chunk(&mut self) -> Option<String> {
        let size = usize::from_str_radix(self.read_through("\r\n").await.trim(), 16).unwrap();
        if size == 0 {
            return None;
        }
        Some(self.read_exactly(size + 2).await[..size].to_owned())
    }

    pub(crate) async fn read_through(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            let read = timeout(PATIENCE, self.0.read_line(&mut text)).await.expect("a reply");
            assert_ne!(read.unwrap(), 0, "closed after {text:?}");
        }
        text
    }

    pub(crate) async fn read_exactly(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        timeout(PATIENCE, self.0.read_exact(&mut bytes)).await.expect("a body").unwrap();
        String::from_utf8(bytes).unwrap()
    }

    /// Whatever comes before the connection closes, which it must.
    pub(crate) async fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = timeout(PATIENCE, self.0.read_to_end(&mut bytes)).await.expect("a close");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

pub(crate) async fn http2_client(weir: &Weir) -> SendRequest<Body> {
    let tcp = TokioIo::new(TcpStream::connect(weir.address).await.unwrap());
    let mut builder = Builder::new(TokioExecutor::new());
    let (sender, connection) =
        builder.initial_stream_window_size(65_535).handshake(tcp).await.unwrap();
    tokio::spawn(connection);
    sender
}
