//! What clients do, and how they judge the answers.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use axum::BoxError;
use axum::body::{Body, Bytes};
use axum::http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};
use tower_weir_examples::stock::{Item, StockClient};

use crate::bounds::Stream;
use crate::limits::{LIMITS, Pool, STREAMS};
use crate::retries::RetryingClient;
use crate::upstream::unix_micros;

/// Why a call was not served.
#[derive(Debug)]
pub(crate) enum Miss {
    Refused,
    /// It failed, and the client could tell.
    Failed,
    Left,
    /// No fault excuses this.
    Wrong(String),
}

impl<E: std::error::Error> From<E> for Miss {
    fn from(_: E) -> Self {
        Self::Failed
    }
}

pub(crate) type Outcome = Result<(), Miss>;

pub(crate) fn expect(holds: bool, or_else: &str) -> Outcome {
    holds.then_some(()).ok_or_else(|| Miss::Wrong(or_else.into()))
}

pub(crate) type Http = legacy::Client<HttpConnector, Body>;

/// The clients of one gateway, and what they have seen of its limits.
pub(crate) struct Clients {
    address: SocketAddr,
    /// HTTP/1.1 and HTTP/2.
    http: [Http; 2],
    /// The same for routes with no upstream, whose connections nothing may break.
    steady: [Http; 2],
    stock: StockClient<Channel>,
    pub(crate) retrying: RetryingClient,
    /// For each of [`LIMITS`], from the sending to the answer.
    pub(crate) admissions: [Mutex<Vec<Range<Instant>>>; LIMITS.len()],
    /// For each [`Pool`].
    streams: [Mutex<Vec<Stream>>; 2],
}

impl Clients {
    pub(crate) fn new(address: SocketAddr) -> Result<Self, BoxError> {
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        let mut http = |h2| builder.pool_max_idle_per_host(8).http2_only(h2).build_http();
        Ok(Self {
            address,
            http: [false, true].map(&mut http),
            steady: [false, true].map(http),
            stock: StockClient::new(Endpoint::new(format!("http://{address}"))?.connect_lazy()),
            retrying: RetryingClient::new(address)?,
            admissions: Default::default(),
            streams: Default::default(),
        })
    }

    fn request(&self, method: Method, path: &str, body: Body) -> Request<Body> {
        let request =
            Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        request.header("x-user", user()).body(body).expect("the request is well formed")
    }

    async fn send(&self, method: Method, path: &str, body: Body) -> Result<Incoming, Miss> {
        let response = either(&self.http).request(self.request(method, path, body)).await?;
        judge(response.status())?;
        Ok(response.into_body())
    }

    async fn ask_gateway(&self, path: &str) -> Result<Bytes, Miss> {
        let broken = |error: &dyn std::error::Error| Miss::Wrong(format!("{error:?}"));
        let response = either(&self.steady).request(self.request(Method::GET, path, Body::empty()));
        let (head, body) = response.await.map_err(|error| broken(&error))?.into_parts();
        let body = body.collect().await.map_err(|error| broken(&error))?;
        judge(head.status).map(|()| body.to_bytes())
    }

    /// The version of the policy in effect. No rule covers this route, so it is always served.
    pub(crate) async fn version(&self) -> Result<Bytes, Miss> {
        self.ask_gateway("/version").await.map_err(|miss| Miss::Wrong(format!("{miss:?}")))
    }

    pub(crate) async fn limited(&self, limit: usize) -> Outcome {
        let sent = Instant::now();
        self.ask_gateway(&format!("/limited/{}", LIMITS[limit].name)).await?;
        self.admissions[limit].lock().push(sent..Instant::now());
        Ok(())
    }

    /// Some bodies can be sent again, and some are too large for that.
    pub(crate) async fn echo(&self, upstream_protocol: &str) -> Outcome {
        let repeats = if fastrand::u8(..20) == 0 { 20_000 } else { fastrand::usize(..200) };
        let sent = fastrand::u64(..).to_le_bytes().repeat(repeats);
        let method = either(&[Method::PUT, Method::POST]).clone();
        let path = format!("/{upstream_protocol}/echo");
        let body = self.send(method, &path, sent.clone().into()).await?;
        expect(body.collect().await?.to_bytes() == sent, "the echo is not what was sent")
    }

    pub(crate) async fn download(&self) -> Outcome {
        let size = fastrand::usize(..400_000);
        let body = self.send(Method::GET, &format!("/download/{size}"), Body::empty()).await?;
        expect(body.collect().await?.to_bytes().len() == size, "a cut download ended as if whole")
    }

    async fn open_stream(&self, pool: Pool, lines: usize) -> Result<Incoming, Miss> {
        self.send(Method::GET, &format!("{}/{lines}", pool.path()), Body::empty()).await
    }

    pub(crate) async fn stream(&self, pool: Pool) -> Outcome {
        let lines = fastrand::usize(2..30);
        let sent = unix_micros();
        let asked = Instant::now();
        let mut body = self.open_stream(pool, lines).await?;
        let admission = asked..Instant::now();
        let mut text = String::new();
        while let Some(frame) = body.frame().await {
            text += str::from_utf8(&frame?.into_data().unwrap_or_default())?;
        }
        let times: Vec<u64> = text.lines().filter_map(|line| line.parse().ok()).collect();
        expect(times.len() == lines, "a cut stream ended as if whole")?;
        let stream = Stream { admission, sent, lines: times[0]..times[lines - 1] };
        self.streams[pool as usize].lock().push(stream);
        Ok(())
    }

    pub(crate) fn streams(&self, pool: Pool) -> Vec<Stream> {
        self.streams[pool as usize].lock().clone()
    }

    /// Whether as many streams as the limit allows can be open at once.
    pub(crate) async fn fills_every_slot(&self, pool: Pool) -> bool {
        let endless = (0..STREAMS).map(|_| self.open_stream(pool, usize::MAX));
        futures_util::future::try_join_all(endless).await.is_ok()
    }

    pub(crate) async fn grpc_call(&self) -> Outcome {
        let mut request = grpc_request();
        request.set_timeout(Duration::from_millis(fastrand::u64(1..3_000)));
        let level = self.stock.clone().check(request).await.map_err(|it| judge_grpc(&it))?;
        expect(level.get_ref().left == 100, "the wrong level")
    }

    /// Leaves after three messages of a hundred.
    pub(crate) async fn grpc_stream(&self) -> Outcome {
        let response = self.stock.clone().watch(grpc_request()).await;
        let mut levels = response.map_err(|it| judge_grpc(&it))?.into_inner();
        for left in [100, 99, 98] {
            let level = levels.message().await?.map(|level| level.left);
            expect(level == Some(left), "a cut gRPC stream ended as if whole")?;
        }
        Ok(())
    }

    pub(crate) async fn tunnel(&self) -> Outcome {
        let mut stream = TcpStream::connect(self.address).await?;
        let upgrade = "connection: upgrade\r\nupgrade: echo";
        let head = format!("GET /tunnel HTTP/1.1\r\nhost: soak\r\nx-user: 0\r\n{upgrade}\r\n\r\n");
        stream.write_all(head.as_bytes()).await?;
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await?);
        }
        judge(StatusCode::from_bytes(&head["HTTP/1.1 ".len()..][..3])?)?;
        for word in [fastrand::u64(..), fastrand::u64(..)] {
            stream.write_u64(word).await?;
            expect(stream.read_u64().await? == word, "the tunnel changed what was sent")?;
            sleep(Duration::from_millis(300)).await;
        }
        Ok(())
    }

    /// Sends a part of a request, reads nothing, and leaves.
    pub(crate) async fn break_off(&self) -> Outcome {
        let (path, body) = (either(&["/http1/echo", "/http2/echo"]), "x".repeat(100));
        let head = format!("host: soak\r\nx-user: {}\r\ncontent-length: 100", user());
        let request = format!("POST {path} HTTP/1.1\r\n{head}\r\n\r\n{body}");
        let mut stream = TcpStream::connect(self.address).await?;
        stream.write_all(&request.as_bytes()[..fastrand::usize(..request.len())]).await?;
        sleep(Duration::from_millis(fastrand::u64(..300))).await;
        Ok(())
    }
}

pub(crate) fn either<T>(pair: &[T; 2]) -> &T {
    &pair[fastrand::usize(..2)]
}

/// A few regulars who meet their limits, among strangers who keep the key tables full.
fn user() -> u64 {
    if fastrand::u8(..4) == 0 { fastrand::u64(..2) } else { fastrand::u64(..) }
}

fn grpc_request() -> tonic::Request<Item> {
    let mut request = tonic::Request::new(Item { name: "kettle".into() });
    request.metadata_mut().insert("x-user", user().into());
    request
}

pub(crate) fn judge(status: StatusCode) -> Outcome {
    match status.as_u16() {
        101 | 200 => Ok(()),
        429 | 503 => Err(Miss::Refused),
        502 | 504 => Err(Miss::Failed),
        _ => Err(Miss::Wrong(format!("the status was {status}"))),
    }
}

fn judge_grpc(status: &tonic::Status) -> Miss {
    let is_pushed_back = status.metadata().contains_key("grpc-retry-pushback-ms");
    match status.code() {
        Code::ResourceExhausted | Code::Unavailable if is_pushed_back => Miss::Refused,
        Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled => Miss::Failed,
        // How tonic reports a stream that was reset or cut after its head.
        Code::Internal | Code::Unknown => Miss::Failed,
        _ => Miss::Wrong(format!("the status was {status}")),
    }
}
