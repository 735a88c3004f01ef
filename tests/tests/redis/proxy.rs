//! A wire to Redis that can lose replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::RedisServer;

pub(crate) struct Proxy {
    pub(crate) url: String,
    cuts: Arc<AtomicBool>,
}

impl Proxy {
    pub(crate) async fn to(server: &RedisServer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (port, cuts) = (server.port(), Arc::new(AtomicBool::new(false)));
        let proxy = Self { url, cuts: cuts.clone() };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                tokio::spawn(relay(client, server, cuts.clone()));
            }
        });
        proxy
    }

    /// Closes the connection in place of passing on the limits script's next reply.
    pub(crate) fn lose_next_reply(&self) {
        self.cuts.store(true, Relaxed);
    }
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    cuts: Arc<AtomicBool>,
) -> io::Result<()> {
    let ((mut asked, mut answers), (mut answered, mut questions)) =
        (client.split(), server.split());
    let replies = async {
        let mut buffer = [0; 4096];
        loop {
            let length = answered.read(&mut buffer).await?;
            // No other reply is a bulk string.
            if length == 0 || buffer[..length].contains(&b'$') && cuts.swap(false, Relaxed) {
                return Ok(());
            }
            answers.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        ended = replies => ended,
        ended = io::copy(&mut asked, &mut questions) => ended.map(drop),
    }
}
