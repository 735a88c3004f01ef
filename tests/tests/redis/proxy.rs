//! A wire to Redis that can lose or delay replies.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::support::RedisServer;

pub(crate) struct Proxy {
    pub(crate) url: String,
    pub(crate) faults: Arc<Mutex<Faults>>,
}

#[derive(Default)]
pub(crate) struct Faults {
    /// Closes the connection in place of passing on the limits script's next reply.
    pub(crate) lose_next_reply: bool,
    pub(crate) delay: Duration,
}

impl Proxy {
    pub(crate) async fn to(server: &RedisServer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (port, faults) = (server.port(), Arc::<Mutex<Faults>>::default());
        let proxy = Self { url, faults: faults.clone() };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                tokio::spawn(relay(client, server, faults.clone()));
            }
        });
        proxy
    }
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    faults: Arc<Mutex<Faults>>,
) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let (sender, mut on_the_wire) = mpsc::unbounded_channel();
    let receive = async {
        let mut buffer = [0; 4096];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            let (reply, mut faults) = (buffer[..length].to_vec(), faults.lock());
            // No other reply is a bulk string.
            if reply.contains(&b'$') && std::mem::take(&mut faults.lose_next_reply) {
                break;
            }
            sender.send((Instant::now() + faults.delay, reply)).unwrap();
        }
        Ok(())
    };
    let deliver = async {
        while let Some((arrival, reply)) = on_the_wire.recv().await {
            sleep_until(arrival).await;
            to_client.write_all(&reply).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = receive => ended,
        ended = deliver => ended,
        ended = io::copy(&mut from_client, &mut to_server) => ended.map(drop),
    }
}
