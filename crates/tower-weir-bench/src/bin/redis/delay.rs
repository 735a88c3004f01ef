//! A wire that makes the round trip longer. It uses threads, as tokio's timers are too coarse.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// The URL of a way to the Redis on `port` whose replies are late by `added`.
pub(crate) fn proxy(port: u16, added: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let url = format!("redis://{}", listener.local_addr().expect("it is bound"));
    thread::spawn(move || {
        for client in listener.incoming() {
            let (client, server) = (client?, TcpStream::connect(("127.0.0.1", port))?);
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            let (mut asking, mut asked) = (client.try_clone()?, server.try_clone()?);
            thread::spawn(move || {
                std::io::copy(&mut asking, &mut asked).ok();
                asked.shutdown(Shutdown::Both)
            });
            relay_late(server, client, added);
        }
        std::io::Result::Ok(())
    });
    url
}

fn relay_late(mut from: TcpStream, mut to: TcpStream, added: Duration) {
    let (sender, on_the_wire) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            sender.send((Instant::now() + added, buffer[..length].to_vec())).ok();
        }
    });
    thread::spawn(move || {
        on_the_wire.into_iter().try_for_each(|(arrival, bytes): (Instant, Vec<u8>)| {
            thread::sleep(arrival.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        })
    });
}
