//! Nothing of one client's reaches another, and nothing that a client forges passes as ours.

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use crate::harness::{Client, Weir, echo};

/// Like a server with NTLM: it answers with the credentials that were last sent on the connection.
async fn remembering() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut peer, mut user) = (Client(BufReader::new(tcp)), "no one".to_owned());
                while let Ok([_, ..]) = peer.0.fill_buf().await {
                    let head = peer.read_through("\r\n\r\n").await;
                    let before = user.clone();
                    if let Some((_, rest)) = head.split_once("authorization: ") {
                        user = rest.lines().next().unwrap().to_owned();
                    }
                    let reply =
                        format!("HTTP/1.1 200 OK\r\nx-before: {before}\r\nx-user: {user}\r\n");
                    peer.send(reply + "content-length: 0\r\n\r\n").await;
                }
            });
        }
    });
    url
}

#[tokio::test]
async fn a_connection_that_is_signed_in_serves_only_its_own_client() {
    let urls = [remembering().await, remembering().await];
    let weir = Weir::route(&format!("upstream = {urls:?}")).await;
    for credentials in ["NTLM alice", "negotiate alice", "Kerberos alice"] {
        let mut alice = weir.connect().await;
        alice.ask("GET /", &format!("Authorization: {credentials}\r\n"), "").await;
        for _ in 0..5 {
            assert_eq!(weir.get("/").await.header("x-user"), Some("no one"));
            assert_eq!(alice.get("/").await.header("x-user"), Some(credentials));
        }
        drop(alice);
        assert_eq!(weir.get("/").await.header("x-user"), Some("no one"));
    }
}

#[tokio::test]
async fn clients_that_share_a_proxys_connection_do_not_share_a_sign_in() {
    for listed in ["trusted_proxies = ['127.0.0.1']", ""] {
        let route = format!("[[route]]\nupstream = '{}'", remembering().await);
        let weir = Weir::run(&format!("{listed}\n{route}")).await;
        let mut edge = weir.connect().await;
        let alice = "X-Forwarded-For: 192.0.2.1\r\n";
        edge.ask("GET /", &format!("{alice}Authorization: NTLM first\r\n"), "").await;
        for other in [alice, "X-Forwarded-For: 192.0.2.2\r\n"] {
            assert_eq!(edge.ask("GET /", other, "").await.header("x-user"), Some("no one"));
        }
        let second = edge.ask("GET /", &format!("{alice}Authorization: NTLM second\r\n"), "").await;
        assert_eq!(second.header("x-before"), Some("NTLM first"));
    }
}

#[tokio::test]
async fn no_spelling_of_a_protected_header_is_forwarded() {
    let route = format!(
        "[[route]]\nupstream = '{}'\nrequest_headers = {{ set.x-env = 'live', remove = 'x-user' }}",
        echo().await
    );
    let forged = [
        "CF_Connecting_IP",
        "cf.connecting-ip",
        "X_Forwarded_For",
        "X.Real.IP",
        "X_Env",
        "X_User",
        "Transfer_Encoding",
    ];
    let headers = forged.map(|name| format!("{name}: forged\r\n")).concat()
        + "CF-Connecting-IP: 192.0.2.1\r\nMy_Own: 1\r\n";
    for (proxy, passed_on) in [("10.0.0.1", None), ("127.0.0.1", Some("192.0.2.1"))] {
        let settings =
            format!("trusted_proxies = ['{proxy}']\nclient_ip_header = 'cf-connecting-ip'");
        let answer =
            Weir::run(&format!("{settings}\n{route}")).await.ask("GET /", &headers, "").await;
        assert!(!answer.body.contains("forged"), "{answer:?}");
        assert_eq!(
            (answer.echoed("cf-connecting-ip"), answer.echoed("my_own")),
            (passed_on, Some("1"))
        );
    }
}
