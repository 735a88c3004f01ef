//! One line on standard output for each request.

use std::io::{self, BufWriter, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use serde_json::json;
use tokio::sync::oneshot;
use tower_weir::mock::MockMismatch;
use tower_weir_config::LogFormat;
use tower_weir_core::callers::RefusalNote;
use tower_weir_core::{Refusal, grpc};

use crate::extensions::{AnsweredBy, RoutingSlot};

/// Lines that may wait for a slow reader. Past this they are dropped: requests never wait.
const BACKLOG: usize = 16_384;
const MAX_PATH: usize = 2048;
/// What nginx logs for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

#[derive(Clone)]
pub(super) struct AccessLog {
    lines: SyncSender<Line>,
    dropped: Arc<AtomicU64>,
}

struct Line {
    time: SystemTime,
    peer: IpAddr,
    routing: RoutingSlot,
    method: Method,
    /// Without the query, which may hold keys.
    path: String,
    version: Version,
    status: u16,
    grpc_status: Option<u8>,
    bytes: u64,
    took: Duration,
    upstream: Option<AnsweredBy>,
    refusal: Option<Refusal>,
    note: RefusalNote,
    mismatch: Option<MockMismatch>,
}

/// The line of a request that is under way. Dropping it writes it.
pub(super) struct PendingLine {
    line: Option<Line>,
    started: Instant,
    log: AccessLog,
}

impl AccessLog {
    /// The receiver hears when the log and its pending lines are gone, and all is written.
    pub(super) fn start(format: LogFormat) -> io::Result<(Self, oneshot::Receiver<()>)> {
        let (lines, queue) = sync_channel(BACKLOG);
        let log = Self { lines, dropped: Arc::default() };
        let dropped = log.dropped.clone();
        let (done, written) = oneshot::channel();
        thread::Builder::new().name("weir-access-log".into()).spawn(move || {
            if let Err(error) = write_all(&queue, format, &dropped) {
                tracing::error!("the access log has stopped: {error}");
            }
            let _ = done.send(());
        })?;
        Ok((log, written))
    }

    pub(super) fn begin(&self, request: &mut Parts, peer: SocketAddr) -> Box<PendingLine> {
        let routing = RoutingSlot::default();
        request.extensions.insert(routing.clone());
        let note = RefusalNote::default();
        request.extensions.insert(note.clone());
        let line = Line {
            time: SystemTime::now(),
            peer: peer.ip().to_canonical(),
            routing,
            method: request.method.clone(),
            path: request.uri.path().chars().take(MAX_PATH).collect(),
            version: request.version,
            status: CLIENT_LEFT,
            grpc_status: None,
            bytes: 0,
            took: Duration::ZERO,
            upstream: None,
            refusal: None,
            note,
            mismatch: None,
        };
        Box::new(PendingLine { line: Some(line), started: Instant::now(), log: self.clone() })
    }

    /// Logs a request that could not be parsed, with `-` for its method.
    pub(super) fn unparsed(&self, peer: SocketAddr, status: StatusCode) {
        let Ok(request) = Request::builder().method("-").body(()) else { return };
        let mut response = Response::new(());
        *response.status_mut() = status;
        self.begin(&mut request.into_parts().0, peer).answered(&response);
    }
}

impl PendingLine {
    pub(super) fn answered<B>(&mut self, response: &Response<B>) {
        if let Some(line) = &mut self.line {
            let extensions = response.extensions();
            line.status = response.status().as_u16();
            line.grpc_status = grpc::status(response.headers());
            line.upstream = extensions.get().cloned();
            line.refusal = extensions.get().cloned();
            line.mismatch = extensions.get().cloned();
        }
    }

    pub(super) fn ended_with(&mut self, trailers: &HeaderMap) {
        if let Some(line) = &mut self.line {
            line.grpc_status = grpc::status(trailers).or(line.grpc_status);
        }
    }

    pub(super) fn sent(&mut self, bytes: usize) {
        if let Some(line) = &mut self.line {
            line.bytes += bytes as u64;
        }
    }
}

impl Drop for PendingLine {
    fn drop(&mut self) {
        let Some(line) = self.line.take() else { return };
        if self.log.lines.try_send(Line { took: self.started.elapsed(), ..line }).is_err() {
            self.log.dropped.fetch_add(1, Relaxed);
        }
    }
}

fn write_all(queue: &Receiver<Line>, format: LogFormat, dropped: &AtomicU64) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout());
    while let Ok(first) = queue.recv() {
        for line in std::iter::once(first).chain(queue.try_iter().take(BACKLOG)) {
            line.write(format, &mut out)?;
        }
        out.flush()?;
        if let count @ 1.. = dropped.swap(0, Relaxed) {
            tracing::warn!("dropped {count} lines of the access log, which is read too slowly");
        }
        // Lines gather meanwhile, so that a request seldom has to wake this thread.
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

impl Line {
    fn write(&self, format: LogFormat, out: &mut impl Write) -> io::Result<()> {
        let Self { peer, method, path, version, status, bytes, .. } = self;
        let time = humantime::format_rfc3339_millis(self.time);
        let millis = self.took.as_micros() as f64 / 1e3;
        let routing = self.routing.0.get();
        let client = routing.and_then(|it| it.client).map_or(*peer, |it| it.to_canonical());
        let host = routing.and_then(|it| it.host.as_ref()).and_then(text_of);
        let route = routing.and_then(|it| it.route.as_deref());
        let request_id = routing.and_then(|it| text_of(&it.request_id));
        let upstream = self.upstream.as_ref().and_then(|it| it.0.upstream()).map(|name| &**name);
        let refused_by = self.refusal.as_ref().and_then(Refusal::layer);
        let noted = self.note.get();
        let would_refuse = noted.as_ref().filter(|it| it.is_shadow).map(|it| &*it.rule);
        let key = noted.as_ref().and_then(|it| it.key).map(|key| key.to_string());
        let plan = noted.as_ref().and_then(|it| it.plan.as_deref());
        if format == LogFormat::Json {
            let line = json!({
                "time": time.to_string(),
                "peer": peer,
                "client": client,
                "host": host,
                "route": route,
                "request_id": request_id,
                "method": method.as_str(),
                "path": path,
                "protocol": format!("{version:?}"),
                "status": status,
                "grpc_status": self.grpc_status,
                "bytes": bytes,
                "duration_ms": millis,
                "upstream": upstream,
                "refused_by": refused_by,
                "would_refuse": would_refuse,
                "key": key,
                "plan": plan,
                "mismatch": self.mismatch.as_ref().map(MockMismatch::as_str),
            });
            return writeln!(out, "{line}");
        }
        write!(
            out,
            "{time} {client} {method} {path:?} {version:?} {status} {bytes}B {millis:.1}ms"
        )?;
        if let Some(code) = self.grpc_status {
            write!(out, " grpc_status={code}")?;
        }
        if let Some(upstream) = upstream {
            write!(out, " upstream={upstream}")?;
        }
        if let Some(rule) = refused_by {
            write!(out, " refused_by={rule:?}")?;
        }
        if let Some(mismatch) = &self.mismatch {
            write!(out, " mismatch={:?}", mismatch.as_str())?;
        }
        for (name, value) in [
            ("route", route),
            ("request_id", request_id),
            ("would_refuse", would_refuse),
            ("key", key.as_deref()),
            ("plan", plan),
        ] {
            if let Some(value) = value {
                write!(out, " {name}={value:?}")?;
            }
        }
        writeln!(out)
    }
}

fn text_of(value: &HeaderValue) -> Option<&str> {
    value.to_str().ok()
}
