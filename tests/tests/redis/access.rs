//! Passwords, ACLs, TLS, and mistakes in the settings.

use std::path::Path;
use std::process::Command;

use tower_weir::RedisStore;
use tower_weir::redis::RedisStoreBuilder;

use crate::support::*;

async fn works(store: RedisStoreBuilder) -> bool {
    shares(&instances::<2>(&store, |store| per_user(quota(5)).shared(store, "api")).await, 5).await
}

async fn failure(store: RedisStoreBuilder) -> String {
    store.build().unwrap().connect().await.unwrap_err().to_string()
}

#[tokio::test]
async fn the_documented_acl_is_enough() {
    let rights = "~weir:* +eval +evalsha +time +mget +set +expire +zadd +zcard +zremrangebyscore +select +cluster|slots";
    assert!(include_str!("../../../docs/redis.md").contains(rights));
    let server = RedisServer::start(&format!("user weir on >p@ss/word {rights}"));
    let url = format!("redis://weir:p%40ss%2Fword@127.0.0.1:{}", server.port());
    assert!(works(patient(format!("{url}/3"))).await);
    let layers = instances::<1>(&patient(url), |it| per_user(quota(5)).shared(it, "api")).await;
    counted(&server, &layers).await;
    assert_eq!(server.query::<Vec<redis::Value>>("ACL LOG"), []);
}

#[tokio::test]
async fn a_refused_login_is_named_without_the_password() {
    // A server without AUTH quotes the whole command in its error.
    for (config, cause) in
        [("requirepass right", "WRONGPASS"), ("rename-command AUTH \"\"", "AUTH")]
    {
        let server = RedisServer::start(config);
        let builder = patient(format!("redis://:hunter2@127.0.0.1:{}", server.port()));
        let store = builder.clone().build().unwrap();
        let layer = per_user(quota(5)).shared(&store, "api").build().unwrap();
        let events = store_events(&layer);
        assert!(status(&layer, "ann").await.is_success());
        eventually("it is reported", async || !events().is_empty()).await;
        let shown = format!("{:?} {builder:?} {store:?} {:?} {layer:?}", events(), store.exact());
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{shown}");
    }
    let server = RedisServer::start("requirepass right");
    assert!(failure(patient(server.url())).await.contains("NOAUTH"));
}

#[tokio::test]
async fn several_servers_that_are_no_cluster_are_not_used() {
    let servers = [(); 2].map(|()| RedisServer::start(""));
    assert!(
        failure(patient(servers[0].url()).url(servers[1].url())).await.contains("several URLs")
    );
}

#[tokio::test]
async fn a_socket_file_and_the_third_protocol_work() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    let server = RedisServer::start(&format!("unixsocket {}", socket.display()));
    assert!(works(patient(format!("unix://{}", socket.display()))).await);
    assert!(works(patient(format!(" {}?protocol=3\n", server.url()))).await);
}

const SIGNED: &str = "-CA authority.crt -CAkey authority.key -addext basicConstraints=CA:FALSE";

/// Makes `NAME.crt` and `NAME.key`.
fn certify(folder: &Path, name: &str, options: &str) {
    let command = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -keyout {name}.key -out {name}.crt {options}"
    );
    let made =
        Command::new("openssl").current_dir(folder).args(command.split_whitespace()).output();
    let made = made.expect("no openssl on the PATH: `scripts/test` installs it");
    assert!(made.status.success(), "{made:?}");
}

#[tokio::test]
async fn tls_checks_the_server_and_shows_the_clients_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let signed = format!("{SIGNED} -addext subjectAltName=IP:127.0.0.1");
    for (name, options) in [("authority", ""), ("stranger", ""), ("peer", &signed)] {
        certify(folder.path(), name, options);
    }
    let (at, read) =
        (folder.path().display(), |name| std::fs::read(folder.path().join(name)).unwrap());
    let server = RedisServer::start(&format!(
        "port 0\ntls-port $PORT\ntls-cert-file {at}/peer.crt\ntls-key-file {at}/peer.key\n\
         tls-ca-cert-file {at}/authority.crt"
    ));
    let store = patient(format!("rediss://127.0.0.1:{}", server.port()));
    let known = store.clone().client_certificate(read("peer.crt"), read("peer.key"));

    assert!(works(known.clone().ca_certificates(read("authority.crt"))).await);
    assert!(failure(known.ca_certificates(read("stranger.crt"))).await.contains("certificate"));
    failure(store.ca_certificates(read("authority.crt"))).await;
}

#[tokio::test]
async fn a_node_that_announces_its_ip_address_is_checked_against_the_host_in_the_url() {
    let folder = tempfile::tempdir().unwrap();
    let at = folder.path().display();
    certify(folder.path(), "authority", "");
    for name in ["localhost", "elsewhere"] {
        certify(folder.path(), name, &format!("{SIGNED} -addext subjectAltName=DNS:{name}"));
    }
    let tls_server = |name, config: &str| {
        RedisServer::start(&format!(
            "port 0\ntls-port $PORT\ntls-cert-file {at}/{name}.crt\ntls-key-file {at}/{name}.key\n\
             tls-ca-cert-file {at}/authority.crt\ntls-auth-clients no\n{config}"
        ))
    };
    let store_at = |server: &RedisServer| {
        patient(format!("rediss://localhost:{}", server.port()))
            .ca_certificates_file(folder.path().join("authority.crt"))
    };

    let cluster = "cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1";
    let node = tls_server("localhost", &format!("{cluster}\nunixsocket {at}/socket"));
    try_query::<()>(&format!("unix://{at}/socket"), "CLUSTER ADDSLOTSRANGE 0 16383").unwrap();
    assert!(works(store_at(&node)).await);

    let sentinel_of = |primary: &RedisServer| {
        let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", primary.port());
        tls_server("localhost", &format!("tls-replication yes\n{monitor}"))
    };
    let [primary, impostor] = ["localhost", "elsewhere"].map(|name| tls_server(name, ""));
    let [sentinel, misled] = [&primary, &impostor].map(sentinel_of);
    assert!(works(store_at(&sentinel).sentinel("main")).await);
    assert!(failure(store_at(&misled).sentinel("main")).await.contains("not valid for name"));
}

#[tokio::test]
async fn a_client_certificate_that_is_renewed_is_used() {
    let folder = tempfile::tempdir().unwrap();
    let at = folder.path().display();
    let signed = format!("{SIGNED} -addext subjectAltName=IP:127.0.0.1");
    for (name, options) in [("authority", ""), ("server", &signed), ("client", "")] {
        certify(folder.path(), name, options);
    }
    let server = RedisServer::start(&format!(
        "port 0\ntls-port $PORT\ntls-cert-file {at}/server.crt\ntls-key-file {at}/server.key\n\
         tls-ca-cert-file {at}/authority.crt"
    ));
    let store = patient(format!("rediss://127.0.0.1:{}", server.port()))
        .ca_certificates_file(format!("{at}/authority.crt"))
        .client_certificate_files(format!("{at}/client.crt"), format!("{at}/client.key"))
        .build()
        .unwrap();
    store.connect().await.unwrap_err();
    certify(folder.path(), "client", &signed);
    eventually("it connects", async || store.connect().await.is_ok()).await;
}

#[tokio::test]
async fn a_server_that_cannot_run_the_scripts_is_named_at_the_first_connection() {
    let server = RedisServer::start("rename-command TIME \"\"");
    assert!(failure(patient(server.url())).await.contains("scripts that may call TIME"));
}

#[test]
fn a_bad_setting_is_named_and_no_url_is_quoted() {
    let (at, plain) = (RedisStore::builder, || RedisStore::builder("redis://127.0.0.1:1"));
    let mistakes = [
        (at("127.0.0.1:6379"), "url", "begin with redis://"),
        (at("http://:hunter2@127.0.0.1"), "url", "of the form"),
        (at("redis://:hunter2@127.0.0.1/main"), "url", "of the form"),
        (at("redis://me:123#hunter2@127.0.0.1"), "url", "%23"),
        (at("redis://cache.example,password=hunter2,ssl=True"), "url", "of the form"),
        (at("redis://cache.example:6380,password=hunter2"), "url", "of the form"),
        (at("redis://:hunter2/x@127.0.0.1"), "url", "%2F"),
        (at("redis://me:hunter2"), "url", "of the form"),
        (at("rediss://127.0.0.1#insecure"), "url", "always checked"),
        (plain().url("rediss://127.0.0.1"), "url", "TLS"),
        (at("rediss://127.0.0.1").ca_certificates("ca.pem"), "ca_certificates", "PEM"),
        (plain().ca_certificates(""), "ca_certificates", "rediss://"),
        (plain().sentinel_password("hunter2"), "sentinel_password", "`sentinel`"),
        (plain().prefix("{app}"), "prefix", "brace"),
        (plain().timeout(millis(0)), "timeout", "above zero"),
        (plain().instances(0), "instances", "at least 1"),
    ];
    for (builder, setting, problem) in mistakes {
        let error = builder.build().unwrap_err();
        assert_eq!(error.setting(), setting);
        assert!(
            error.problem().contains(problem) && !error.problem().contains("hunter2"),
            "{error}"
        );
    }
}
