//! The two proxies, set up alike, and their upstream.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use tower_weir_bench::Result;
use tower_weir_bench::server::{LOAD_CORE, SERVER_CORE, Server};

/// The limit for each client address.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    NeverReached,
    Exhausted,
    /// Each proxy as it comes: `weir proxy`, and nginx's `proxy_pass`.
    Untuned,
}

/// weir, then nginx.
pub(crate) fn proxies(weir: &Path, upstream: SocketAddr, limit: Limit) -> Result<[Server; 2]> {
    Ok([weir_proxy(weir, upstream, limit)?, nginx_proxy(upstream, limit)?])
}

fn weir_proxy(binary: &Path, upstream: SocketAddr, limit: Limit) -> Result<Server> {
    let rate = match limit {
        Limit::NeverReached => "1000000/s",
        Limit::Exhausted => "1/min",
        Limit::Untuned => {
            return Server::start(SERVER_CORE, |command, _, address| {
                command.arg(binary).args(["proxy", &format!("http://{upstream}")]);
                command.args(["--listen", &address.to_string()]);
                Ok(())
            });
        }
    };
    let policy = format!(
        "[[rate_limit]]\nname = 'per-address'\nrate = '{rate}'\nkey = 'client-ip'\n\
         [[route]]\nupstream = 'http://{upstream}'\n"
    );
    Server::weir(binary, &policy)
}

/// It sends the same forwarding headers as weir, keeps its connections and logs nothing.
fn nginx_proxy(upstream: SocketAddr, limit: Limit) -> Result<Server> {
    let (rate, limit_req) = match limit {
        Limit::NeverReached => ("1000000r/s", "limit_req zone=z burst=1000000 nodelay;"),
        Limit::Exhausted => ("1r/m", "limit_req zone=z;"),
        Limit::Untuned => ("1r/s", ""),
    };
    let shared = format!(
        "limit_req_zone $binary_remote_addr zone=z:1m rate={rate}; limit_req_status 429;
         upstream app {{ server {upstream}; keepalive 8192; keepalive_requests 1000000000; }}"
    );
    let locations = format!(
        "location / {{
            {limit_req}
            proxy_pass http://app; proxy_http_version 1.1; proxy_max_temp_file_size 0;
            proxy_buffers 8 64k;
            proxy_set_header Connection ''; proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header Via '1.1 nginx';
        }}"
    );
    nginx(SERVER_CORE, &shared, &locations)
}

/// Serves `/small` and `/large`, which is 1 MB.
pub(crate) fn upstream() -> Result<Server> {
    let locations = "location = /small { return 200 'Hello, world!'; } root .; sendfile on;";
    nginx(LOAD_CORE, "", locations)
}

fn nginx(core: &str, shared: &str, locations: &str) -> Result<Server> {
    Server::start(core, |command, files, address| {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr crit;
             events {{ worker_connections 16384; }}
             http {{
                access_log off; keepalive_requests 1000000000; {temporary} {shared}
                server {{ listen {address} backlog=4096; {locations} }}
             }}"
        );
        let path = std::env::var("PATH").unwrap_or_default();
        command.env("PATH", format!("{path}:/usr/sbin"));
        command.args(["nginx", "-e", "stderr", "-c", "nginx.conf", "-p"]).arg(files);
        fs::write(files.join("large"), vec![b'x'; 1_000_000])?;
        fs::write(files.join("nginx.conf"), config)
    })
}
