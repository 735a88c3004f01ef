//! Our response parser beside hyper's, on the same bytes. The fuzz target `response` includes this.
//!
//! Ours may reject what hyper accepts. Whatever it accepts, hyper must read in the same way.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use super::response::{Framing, Head};

#[derive(Debug, PartialEq)]
struct Parsed {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
    trailers: HeaderMap,
}

impl Parsed {
    fn new<B>(response: &Response<B>) -> Self {
        let mut headers = response.headers().clone();
        // Ours consumes these, and the body shows what it made of them.
        for name in [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING] {
            headers.remove(name);
        }
        let status = response.status().as_u16();
        Self { status, headers, body: Vec::new(), trailers: HeaderMap::new() }
    }
}

/// Panics if the parsers disagree. Says whether ours, and whether hyper's, accepted the response.
pub(crate) fn compare(wire: &[u8], method: &Method, read_size: usize) -> (bool, bool) {
    let (ours, hypers) = (parse(wire, method, read_size), parse_with_hyper(wire, method));
    let text = wire.escape_ascii();
    assert_eq!(ours, parse(wire, method, usize::MAX), "where reads end matters: {text}");
    let mentions = |word: &[u8]| wire.windows(word.len()).any(|it| it.eq_ignore_ascii_case(word));
    // Here we follow nginx: we read chunks from an HTTP/1.0 server, and ignore the coding `identity`.
    let is_excused = (hypers.is_none() && mentions(b"HTTP/1.0") && mentions(b"chunked"))
        || mentions(b"identity");
    assert!(
        is_excused || ours.is_none() || ours == hypers,
        "{method} {text}\n{ours:?}\n{hypers:?}"
    );
    (ours.is_some(), hypers.is_some())
}

fn parse(wire: &[u8], method: &Method, read_size: usize) -> Option<Parsed> {
    let (request, ()) = Request::builder().method(method).body(()).ok()?.into_parts();
    let mut reads = wire.chunks(read_size);
    let mut unread = Bytes::new();
    let mut read =
        |unread: &mut Bytes| reads.next().map(|it| *unread = [unread, it].concat().into());
    let Head { response, mut framing, .. } = loop {
        match Head::take_final(&mut unread, &request).ok()? {
            Some(head) => break head,
            None => read(&mut unread)?,
        }
    };
    let mut parsed = Parsed::new(&response);
    while framing != Framing::END {
        match framing.decode(&mut unread).ok()?.map(|frame| frame.into_data()) {
            Some(Ok(data)) => parsed.body.extend(data),
            Some(Err(frame)) => parsed.trailers = frame.into_trailers().ok()?,
            None if framing == Framing::END || read(&mut unread).is_some() => {}
            None => return (framing == Framing::UntilClose).then_some(parsed),
        }
    }
    Some(parsed)
}

fn parse_with_hyper(wire: &[u8], method: &Method) -> Option<Parsed> {
    let cx = &mut Context::from_waker(Waker::noop());
    let (client, mut server) = tokio::io::duplex(wire.len() + 1024);
    let mut builder = Builder::new();
    builder.allow_spaces_after_header_name_in_responses(true).max_headers(256);
    builder
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true);
    let Poll::Ready(Ok((mut sender, connection))) =
        pin!(builder.handshake(TokioIo::new(client))).poll(cx)
    else {
        panic!("a handshake does no I/O");
    };
    let request = Request::builder().method(method).body(Empty::<Bytes>::new()).ok()?;
    let response = sender.send_request(request);
    let mut exchange = pin!(async {
        server.write_all(wire).await.ok()?;
        server.shutdown().await.ok()?;
        let response = response.await.ok()?;
        let parsed = Parsed::new(&response);
        let body = response.collect().await.ok()?;
        let trailers = body.trailers().cloned().unwrap_or_default();
        Some(Parsed { body: body.to_bytes().into(), trailers, ..parsed })
    });
    let mut connection = Some(connection);
    loop {
        connection.take_if(|connection| Pin::new(connection).poll(cx).is_ready());
        if let Poll::Ready(parsed) = exchange.as_mut().poll(cx) {
            return parsed;
        }
    }
}

/// Mutates sound responses, with pieces that parsers are known to differ on. `FUZZ_CASES` sets how
/// many are tried.
#[test]
fn whatever_we_accept_hyper_reads_alike() {
    const SOUND: &[&str] = &[
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nX-A: b\r\n\r\nhello",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nX-T: 1\r\n\r\n",
        "HTTP/1.1 103 Early\r\nLink: a\r\n\r\nHTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\nhello",
        "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n\r\n1\r\na\r\n0\r\n\r\n",
    ];
    const PIECES: &[&str] = &[
        "\r\n",
        "\n",
        "\r",
        " ",
        "\t",
        ":",
        ";",
        ",",
        "\"",
        "0",
        "1",
        "f",
        "+",
        "-",
        "\0",
        "é",
        "00000000000000000",
        "Content-Length: 2\r\n",
        "Transfer-Encoding: chunked\r\n",
        "gzip, ",
        "Connection: close\r\n",
        "X-T: 2\r\n",
        "HTTP/1.1 100 Go\r\n\r\n",
        "204",
        "101",
    ];
    let cases = std::env::var("FUZZ_CASES").map_or(5_000, |count| count.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    let (mut by_us, mut by_hyper) = (0, 0);
    for _ in 0..cases {
        let mut wire = random.choice(SOUND).unwrap().as_bytes().to_vec();
        for _ in 0..random.usize(..4) {
            let start = random.usize(..=wire.len());
            let end = wire.len().min(start + random.usize(..4) * random.usize(..2));
            let piece = if random.bool() { random.choice(PIECES).unwrap() } else { "" };
            wire.splice(start..end, piece.bytes());
        }
        let method = if random.u8(..8) == 0 { Method::HEAD } else { Method::GET };
        let (ours, hypers) = compare(&wire, &method, random.usize(1..20));
        by_us += usize::from(ours);
        by_hyper += usize::from(hypers);
    }
    println!("of {cases} responses, we accepted {by_us} and hyper {by_hyper}");
    assert!(by_us > cases / 3 && by_us > by_hyper / 100 * 95);
}
