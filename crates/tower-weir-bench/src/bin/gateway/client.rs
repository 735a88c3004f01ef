//! The least of an HTTP client, for loads that wrk cannot make.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// Gets `/small`, and says whether the answer was a 200.
pub(crate) async fn get(connection: &mut TcpStream) -> io::Result<bool> {
    connection.write_all(b"GET /small HTTP/1.1\r\nHost: bench\r\n\r\n").await?;
    let (mut reader, mut head) = (BufReader::with_capacity(1024, connection), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    head.make_ascii_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.read_exact(&mut vec![0; length.unwrap_or(0)]).await?;
    Ok(head.starts_with("http/1.1 200"))
}
