//! The three proxies, set up alike, and their upstream.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use tower_weir_bench::Result;
use tower_weir_bench::server::{LOAD_CORE, SERVER_CORE, Server};

/// The limit for each client address.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    NeverReached,
    Exhausted,
    /// Each proxy as it comes: `weir proxy`, and the others balancing by load, with no limit.
    Untuned,
}

/// One value for each of weir, nginx and HAProxy.
pub(crate) type Each<T> = [T; 3];

pub(crate) fn proxies(weir: &Path, upstreams: &[SocketAddr], limit: Limit) -> Result<Each<Server>> {
    Ok([
        weir_proxy(weir, upstreams, limit)?,
        nginx_proxy(upstreams, limit, false)?,
        haproxy(upstreams, limit, false)?,
    ])
}

/// nginx and HAProxy must be told that both sides speak HTTP/2.
pub(crate) fn grpc_proxies(
    weir: &Path,
    upstreams: &[SocketAddr],
    limit: Limit,
) -> Result<Each<Server>> {
    Ok([
        weir_proxy(weir, upstreams, limit)?,
        nginx_proxy(upstreams, limit, true)?,
        haproxy(upstreams, limit, true)?,
    ])
}

/// Unless it is untuned, its admin address is on, and so are its metrics.
fn weir_proxy(binary: &Path, upstreams: &[SocketAddr], limit: Limit) -> Result<Server> {
    Server::start(SERVER_CORE, |command, files, address| {
        command.arg(binary);
        let urls: Vec<_> = upstreams.iter().map(SocketAddr::to_string).collect();
        let rate = match limit {
            Limit::NeverReached => "1000000/s",
            Limit::Exhausted => "1/min",
            Limit::Untuned => {
                command.args(["proxy", "--listen", &address.to_string()]).args(urls);
                return Ok(());
            }
        };
        let policy = format!(
            "gateway = {{ listen = '{address}', admin = 0, threads = 1 }}
             rate_limit = [{{ name = 'per-address', rate = '{rate}', key = 'client-ip' }}]
             route = [{{ upstream = {urls:?} }}]"
        );
        command.arg("run").current_dir(files);
        fs::write(files.join("weir.toml"), policy)
    })
}

/// It sends the same forwarding headers as weir, keeps its connections and logs nothing.
fn nginx_proxy(upstreams: &[SocketAddr], limit: Limit, is_grpc: bool) -> Result<Server> {
    let (rate, limit_req) = match limit {
        Limit::NeverReached => ("1000000r/s", "limit_req zone=z burst=1000000 nodelay;"),
        Limit::Exhausted => ("1r/m", "limit_req zone=z;"),
        Limit::Untuned => ("1r/s", ""),
    };
    let servers = upstreams.iter().map(|at| format!("server {at};")).collect::<Vec<_>>().concat();
    let shared = format!(
        "limit_req_zone $binary_remote_addr zone=z:1m rate={rate}; limit_req_status 429;
         upstream app {{ least_conn; {servers} keepalive 8192; keepalive_requests 1000000000; }}"
    );
    let (listen, set, pass) = match is_grpc {
        true => ("http2", "grpc_set_header", "grpc_pass grpc://app;"),
        false => (
            "",
            "proxy_set_header",
            "proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection '';
             proxy_max_temp_file_size 0; proxy_buffers 8 64k;",
        ),
    };
    let locations = format!(
        "location / {{
            {limit_req} {pass}
            {set} Host $http_host; {set} X-Forwarded-For $remote_addr; {set} Via '1.1 nginx';
            {set} X-Forwarded-Host $http_host; {set} X-Forwarded-Proto $scheme;
        }}"
    );
    nginx(SERVER_CORE, &shared, listen, &locations)
}

/// Set up as nginx is.
fn haproxy(upstreams: &[SocketAddr], limit: Limit, is_grpc: bool) -> Result<Server> {
    let limit_to = |count: u32, period: &str| {
        format!(
            "stick-table type ip size 16k expire 1m store http_req_rate({period})
             http-request track-sc0 src
             http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt {count} }}"
        )
    };
    let rate_limit = match limit {
        Limit::NeverReached => limit_to(1_000_000, "1s"),
        Limit::Exhausted => limit_to(1, "1m"),
        Limit::Untuned => String::new(),
    };
    let protocol = if is_grpc { "proto h2" } else { "" };
    let servers = upstreams.iter().map(|at| format!("server s{} {at} {protocol}\n", at.port()));
    let servers: String = servers.collect();
    Server::start(SERVER_CORE, |command, files, address| {
        let config = format!(
            "global
             nbthread 1
             maxconn 12000
             no strict-limits
             listen app
             mode http
             bind {address} {protocol}
             timeout connect 5s
             timeout client 60s
             timeout server 60s
             http-reuse always
             {rate_limit}
             option forwardfor
             http-request set-header X-Forwarded-Host %[req.hdr(host)]
             http-request set-header X-Forwarded-Proto http
             http-request add-header Via '1.1 haproxy'
             balance leastconn
             {servers}"
        );
        system_program(command, "haproxy").arg("-f").arg(files.join("haproxy.cfg"));
        fs::write(files.join("haproxy.cfg"), config)
    })
}

/// Debian keeps servers in a folder that is only on root's path.
fn system_program<'a>(taskset: &'a mut Command, name: &str) -> &'a mut Command {
    let path = std::env::var("PATH").unwrap_or_default();
    taskset.env("PATH", format!("{path}:/usr/sbin")).arg(name)
}

/// Serves `/small` and `/large`, which is 1 MB.
pub(crate) fn upstream() -> Result<Server> {
    let locations = "location = /small { return 200 'Hello, world!'; } root .; sendfile on;";
    nginx(LOAD_CORE, "", "", locations)
}

fn nginx(core: &str, shared: &str, listen: &str, locations: &str) -> Result<Server> {
    Server::start(core, |command, files, address| {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; error_log stderr crit;
             events {{ worker_connections 16384; }}
             http {{
                access_log off; keepalive_requests 1000000000; {temporary} {shared}
                server {{ listen {address} {listen} backlog=4096; {locations} }}
             }}"
        );
        system_program(command, "nginx")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(files);
        fs::write(files.join("large"), vec![b'x'; 1_000_000])?;
        fs::write(files.join("nginx.conf"), config)
    })
}
