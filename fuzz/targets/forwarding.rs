//! Nothing that a client writes in a forwarding header changes who it is taken for.

#![no_main]

use std::net::{IpAddr, SocketAddr};

use libfuzzer_sys::fuzz_target;
use tower_weir_core::key::{PeerAddr, client_ip, parse_network};
use tower_weir_fuzz::with_header;

const PROXY: [u8; 4] = [10, 0, 0, 1];

fuzz_target!(|input: (IpAddr, &[u8])| {
    let (client, forged) = input;
    if let Ok(Ok(network)) = str::from_utf8(forged).map(parse_network) {
        assert_eq!(parse_network(&network.to_string()), Ok(network));
    }
    let socket = SocketAddr::new(client, 4711);
    for (name, entry) in [
        ("x-forwarded-for", client.to_string()),
        ("x-forwarded-for", socket.to_string()),
        ("forwarded", format!("for=\"{socket}\";proto=https")),
    ] {
        check(name, forged, entry.as_bytes(), client.to_canonical());
    }
});

/// `entry` is how a proxy records `client`.
fn check(name: &str, forged: &[u8], entry: &[u8], client: IpAddr) -> Option<()> {
    let key = client_ip().behind(["10.0.0.0/8"]).header(name);
    let find = |peer: IpAddr, lines: &[&[u8]]| {
        let mut request = with_header(name, lines.iter().copied())?;
        request.extensions.insert(PeerAddr((peer, 1).into()));
        Some(key.find(&request).expect("it has a peer"))
    };
    // A proxy that adds nothing: any answer will do, but in its plain form.
    let believed = find(PROXY.into(), &[forged])?;
    assert_eq!(believed, believed.to_canonical());
    if !key.trusts(client) {
        assert_eq!(find(client, &[forged])?, client);
        assert_eq!(find(PROXY.into(), &[forged, entry])?, client);
        assert_eq!(find(PROXY.into(), &[&[forged, entry].join(&b", "[..])])?, client);
    }
    Some(())
}
