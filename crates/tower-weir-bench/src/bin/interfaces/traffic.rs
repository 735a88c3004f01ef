//! The requests that are timed, and the answers that they get.

use std::future::ready;
use std::net::{Ipv4Addr, SocketAddr};

use axum::body::Body;
use axum::extract::ConnectInfo;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, COOKIE, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};

pub(crate) const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
/// As gRPC, these are empty messages.
static ZEROS: [u8; 16_000] = [0; 16_000];

#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) name: &'static str,
    pub(crate) callers: u64,
    /// Requests in flight, where they wait for something.
    pub(crate) crowd: u64,
    /// Paths and gRPC methods that are asked for, and rules and routes that tell them apart.
    pub(crate) routes: u64,
    /// Trusted networks, and a fifth as many hops through them.
    pub(crate) networks: usize,
    /// Added to each of: the headers, the cookies, the query's parameters and the path's segments.
    pub(crate) padding: usize,
    pub(crate) response_bytes: usize,
}

pub(crate) const SIZES: [Size; 2] = [
    Size {
        name: "small",
        callers: 10,
        crowd: 16,
        routes: 1,
        networks: 1,
        padding: 0,
        response_bytes: 5,
    },
    Size {
        name: "large",
        callers: 50_000,
        crowd: 1_000,
        routes: 300,
        networks: 100,
        padding: 36,
        response_bytes: ZEROS.len(),
    },
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Http,
    Grpc,
}

/// The one part of a request that differs between callers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    Nothing,
    Address,
    ForwardedFor,
    Header,
    Cookie,
    Query,
}

impl Mark {
    pub(crate) fn protocols(self) -> &'static [Protocol] {
        if self == Self::Query { &[Protocol::Http] } else { &[Protocol::Http, Protocol::Grpc] }
    }
}

pub(crate) struct Traffic {
    pub(crate) callers: u64,
    protocol: Protocol,
    mark: Mark,
    uris: Vec<Uri>,
    headers: HeaderMap,
    /// What follows the client's address in `X-Forwarded-For`.
    hops: String,
    /// What comes before the session's value in `Cookie`.
    cookies: String,
}

impl Traffic {
    /// `origin` goes before each path.
    pub(crate) fn new(size: Size, protocol: Protocol, mark: Mark, origin: &str) -> Self {
        let padding = |part: fn(usize) -> String| (0..size.padding).map(part).collect::<String>();
        let path = padding(|n| format!("/part{n}"));
        let query = padding(|n| format!("filter{n}=red%20or%20dark%20green&"));
        let uri = |route| match protocol {
            Protocol::Http => format!("{origin}/api/service-{route}{path}?{query}key=k"),
            Protocol::Grpc => format!("{origin}/shop.Stock/Check{route}"),
        };
        let uris = (0..size.routes).map(|route| Uri::from_static(uri(route).leak())).collect();
        let hops: String = (0..size.networks / 5).map(|n| format!(", 10.{}.0.1", n * 5)).collect();
        let cookies = padding(|n| format!("tracker{n}={n:0100}; ")) + "session=";

        // Static text, so that copying a request counts no references.
        let fixed = |text: String| HeaderValue::from_static(text.leak());
        let filler =
            |n| (HeaderName::from_static(format!("x-field-{n}").leak()), format!("{n:040}"));
        let marks = [
            (FORWARDED_FOR, format!("198.18.0.0{hops}")),
            (API_KEY, "k".into()),
            (COOKIE, format!("{cookies}k")),
        ];
        let fields = (0..size.padding).map(filler).chain(marks);
        let mut headers: HeaderMap = fields.map(|(name, text)| (name, fixed(text))).collect();
        if protocol == Protocol::Grpc {
            headers.extend([(CONTENT_TYPE, GRPC), (TE, HeaderValue::from_static("trailers"))]);
        }
        let callers = if mark == Mark::Nothing { 1 } else { size.callers };
        Self { callers, protocol, mark, uris, headers, hops, cookies }
    }

    pub(crate) fn request(&self, number: u64) -> Request<Body> {
        let mut request = Request::new(Body::empty());
        if self.protocol == Protocol::Grpc {
            (*request.method_mut(), *request.body_mut()) = (Method::POST, ZEROS[..5].into());
        }
        *request.uri_mut() = self.uris[number as usize % self.uris.len()].clone();
        *request.headers_mut() = self.headers.clone();

        let caller = number % self.callers;
        let client = Ipv4Addr::new(198, 18, (caller >> 8) as u8, caller as u8);
        let mut set = |name, text: String| {
            request.headers_mut().insert(name, text.try_into().expect("it is ASCII"));
        };
        match self.mark {
            Mark::Nothing | Mark::Address => {}
            Mark::ForwardedFor => set(FORWARDED_FOR, format!("{client}{}", self.hops)),
            Mark::Header => set(API_KEY, format!("3f9a1c7e5b2d48f6a0c4e8b1d7{caller}")),
            Mark::Cookie => set(COOKIE, format!("{}{caller}", self.cookies)),
            Mark::Query => {
                let uri = format!("{}{caller}", request.uri());
                *request.uri_mut() = uri.try_into().expect("it is a URI");
            }
        }
        let peer = if self.mark == Mark::Address { client } else { Ipv4Addr::LOCALHOST };
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from((peer, 50_000))));
        request
    }
}

/// What the service behind the layers and the gateway says.
pub(crate) fn answer(method: &Method, size: Size) -> Response<Body> {
    let body = Full::new(Bytes::from_static(&ZEROS[..size.response_bytes]));
    if method == Method::GET {
        return Response::new(Body::new(body));
    }
    let trailers = HeaderMap::from_iter([(GRPC_STATUS, HeaderValue::from_static("0"))]);
    let mut response = Response::new(Body::new(body.with_trailers(ready(Some(Ok(trailers))))));
    response.headers_mut().insert(CONTENT_TYPE, GRPC);
    response
}

/// Reads a response to its end, and tells whether it came from [`answer`] or is a refusal.
pub(crate) async fn is_admitted(response: Response<impl BodyExt>) -> bool {
    let grpc_status = || response.headers().get(GRPC_STATUS).map(HeaderValue::as_bytes);
    let is_admitted = match response.status().as_u16() {
        429 | 503 => false,
        200 => grpc_status().inspect(|it| assert!(matches!(*it, b"8" | b"14"))).is_none(),
        other => panic!("the status was {other}"),
    };
    let mut body = std::pin::pin!(response.into_body());
    while let Some(frame) = body.frame().await {
        assert!(frame.is_ok(), "a body broke");
    }
    is_admitted
}
