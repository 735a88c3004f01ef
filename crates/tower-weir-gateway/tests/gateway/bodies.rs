//! `max_body_size` and `buffer_body`.

use crate::harness::{Scripted, Weir, echo};

const CHUNKED: &str = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

fn chunks(body: &str) -> String {
    let pieces = body.as_bytes().chunks(300).map(|piece| str::from_utf8(piece).unwrap());
    pieces.map(|piece| format!("{:x}\r\n{piece}\r\n", piece.len())).collect::<String>()
        + "0\r\n\r\n"
}

#[tokio::test]
async fn a_body_past_the_limit_is_a_413_however_it_is_framed() {
    let upstream = echo().await;
    for keys in ["", "buffer_body = 500", "buffer_body = '1MiB'", "protocol = 'http2'"] {
        let limit = "max_body_size = '1kB'\nresponse_headers.set.x-cors = 1";
        let weir = Weir::route(&format!("upstream = '{upstream}'\n{limit}\n{keys}")).await;
        for (length, status) in [(1000, 200), (1001, 413)] {
            let body = "x".repeat(length);
            let mut client = weir.connect().await;
            client.send(format!("{CHUNKED}{}", chunks(&body))).await;
            for answer in [client.answer().await, weir.ask("POST /", "", &body).await] {
                assert_eq!((answer.status, answer.header("x-cors")), (status, Some("1")), "{keys}");
                assert_eq!(answer.echoed("body"), (status == 200).then_some(&*body));
            }
        }
    }
}

#[tokio::test]
async fn a_stated_length_past_the_limit_is_refused_before_the_body_is_asked_for() {
    let upstream = Scripted::answering(200, "").await;
    let keys = "max_body_size = '1MiB'\nbuffer_body = '1MiB'";
    let weir = Weir::route(&format!("upstream = '{}'\n{keys}", upstream.url)).await;
    let headers = "Expect: 100-continue\r\nContent-Length: 9000000\r\n";
    assert_eq!((weir.ask("PUT /", headers, "").await.status, upstream.connections()), (413, 0));
}

#[tokio::test]
async fn an_upload_that_is_being_buffered_holds_no_slot_and_no_upstream() {
    let upstream = Scripted::answering(200, "").await;
    let route = format!("route = [{{ upstream = '{}', buffer_body = '1KiB' }}]", upstream.url);
    let weir = Weir::run(&format!("concurrency = [{{ name = 'c', max = 1 }}]\n{route}")).await;
    let mut slow = Vec::new();
    for _ in 0..2 {
        let mut client = weir.connect().await;
        let headers = "Expect: 100-continue\r\nContent-Length: 2\r\n";
        assert_eq!(client.ask("POST /", headers, "").await.status, 100);
        client.send("a").await;
        slow.push(client);
    }
    assert_eq!((weir.get("/").await.status, upstream.connections()), (200, 1));
    for client in &mut slow {
        client.send("b").await;
        assert_eq!(client.answer().await.status, 200);
    }
}

#[tokio::test]
async fn a_chunked_body_that_fits_the_buffer_gets_a_length() {
    let weir = Weir::route(&format!("upstream = '{}'\nbuffer_body = '1KiB'", echo().await)).await;
    for (length, stated) in [(0, Some("0")), (900, Some("900")), (5000, None)] {
        let body: String = ('a'..='z').cycle().take(length).collect();
        let mut client = weir.connect().await;
        client.send(format!("{CHUNKED}{}", chunks(&body))).await;
        let answer = client.answer().await;
        assert_eq!(
            (answer.echoed("content-length"), answer.echoed("body")),
            (stated, Some(&*body))
        );
    }
}

#[tokio::test]
async fn an_upload_that_stalls_in_the_buffer_is_a_408() {
    let upstream = Scripted::answering(200, "").await;
    let route = format!("route = [{{ upstream = '{}', buffer_body = '1KiB' }}]", upstream.url);
    let weir = Weir::run(&format!("gateway.stall_timeout = '200ms'\n{route}")).await;
    let answer = weir.ask("POST /", "Content-Length: 5\r\n", "").await;
    assert_eq!((answer.status, upstream.connections()), (408, 0));
}
