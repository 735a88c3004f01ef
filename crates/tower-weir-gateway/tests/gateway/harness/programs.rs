//! Other people's servers.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use tokio::net::{TcpSocket, TcpStream};
use tower_weir_testkit::process::Process;

use super::{eventually, program};

/// A port that is bound but not listened on, which keeps it for another program.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    _socket: TcpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { address: socket.local_addr().unwrap(), _socket: socket }
    }

    /// Starts the command, and waits until it listens here.
    pub(crate) async fn start(&self, command: &mut Command) -> Process {
        let process = Process::spawn(command).unwrap();
        let listens = async || TcpStream::connect(self.address).await.is_ok();
        eventually(&format!("{command:?} listens"), listens).await;
        process
    }
}

/// The command for an nginx in this folder, with this inside its `http` block.
pub(crate) fn nginx(folder: &Path, http: &str) -> Command {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid pid; error_log stderr crit; events {{}}
         http {{ {temporary} access_log off; {http} }}"
    );
    fs::write(folder.join("nginx.conf"), config).unwrap();
    let mut nginx = Command::new(program("nginx"));
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
    nginx
}
