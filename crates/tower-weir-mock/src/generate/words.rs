//! Believable fake values, going by a field's format and name.
//!
//! Hosts, addresses and phone numbers come from the ranges reserved for examples.

use std::ops;

use fastrand::Rng;

const FIRST_NAMES: &[&str] = &[
    "Ada", "Ben", "Chloe", "Dev", "Elena", "Farid", "Grace", "Hugo", "Ines", "Jonas", "Keiko",
    "Liam", "Maya", "Noor",
];
const LAST_NAMES: &[&str] = &[
    "Abara", "Berg", "Costa", "Dubois", "Evans", "Fischer", "Garcia", "Haddad", "Ito", "Jensen",
    "Khan", "Lopez",
];
const ADJECTIVES: &[&str] = &[
    "amber", "bright", "calm", "coastal", "early", "gentle", "golden", "northern", "quiet",
    "rapid", "silver",
];
const NOUNS: &[&str] = &[
    "river", "meadow", "harbor", "bridge", "garden", "lantern", "orchard", "summit", "willow",
    "canyon", "delta",
];
const VERBS: &[&str] =
    &["follows", "crosses", "shelters", "overlooks", "joins", "borders", "reaches"];
const CITIES: &[&str] =
    &["Lisbon", "Oslo", "Kyoto", "Nairobi", "Toronto", "Melbourne", "Lima", "Dublin", "Denver"];

/// The last two words of `homeURL`, `home_url` or `home-urls`, in lower case and in the singular.
/// The last says what kind of thing it is.
struct Suffix {
    letters: [u8; Self::MAX_LEN],
    words: [ops::Range<usize>; 2],
}

impl Suffix {
    /// More than any two words that are known.
    const MAX_LEN: usize = 32;

    fn of(name: &str) -> Self {
        let name = &name.as_bytes()[name.len().saturating_sub(Self::MAX_LEN)..];
        let mut letters = [0; Self::MAX_LEN];
        letters[..name.len()].copy_from_slice(name);
        letters.make_ascii_lowercase();
        let last = last_word(name);
        let words =
            [last_word(&name[..last.start]), last].map(|word| match letters[word.clone()] {
                [_, .., before, b's'] if before != b's' && before != b'u' => {
                    word.start..word.end - 1
                }
                _ => word,
            });
        Self { letters, words }
    }

    fn words(&self) -> (&str, &str) {
        self.words
            .clone()
            .map(|word| str::from_utf8(&self.letters[word]).unwrap_or_default())
            .into()
    }
}

fn last_word(name: &[u8]) -> ops::Range<usize> {
    let end = name.iter().rposition(u8::is_ascii_alphabetic).map_or(0, |last| last + 1);
    let starts_word = |pair: &[u8]| {
        !pair[0].is_ascii_alphabetic()
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    };
    name[..end].windows(2).rposition(starts_word).map_or(0, |before| before + 1)..end
}

fn is_person(word: &str) -> bool {
    matches!(word, "user" | "customer" | "person" | "author" | "owner" | "contact" | "employee")
        || matches!(word, "member" | "profile" | "full" | "display")
}

fn pick(list: &[&'static str], rng: &mut Rng) -> &'static str {
    list[rng.usize(..list.len())]
}

pub(super) fn token(length: usize, rng: &mut Rng) -> String {
    (0..length).map(|_| rng.digit(36)).collect()
}

fn hex(length: usize, rng: &mut Rng) -> String {
    (0..length).map(|_| rng.digit(16)).collect()
}

fn capitalized(words: &[&str]) -> String {
    let (mut text, mut start) = (words.join(" "), 0);
    for word in words {
        text[start..=start].make_ascii_uppercase();
        start += word.len() + 1;
    }
    text
}

/// Such as `2024-03-09T07:30:05Z`.
fn timestamp(rng: &mut Rng) -> String {
    let fields =
        [(20..26, '-'), (1..13, '-'), (1..29, 'T'), (0..24, ':'), (0..60, ':'), (0..60, 'Z')];
    let mut text = String::with_capacity(20) + "20";
    for (range, after) in fields {
        let number = rng.u8(range);
        text.extend([char::from(b'0' + number / 10), char::from(b'0' + number % 10), after]);
    }
    text
}

/// A distinct key of a map for each index.
pub(super) fn key(index: usize) -> String {
    NOUNS.get(index).map_or_else(|| format!("key{index}"), |noun| (*noun).to_owned())
}

pub(super) fn flag(name: &str, rng: &mut Rng) -> bool {
    matches!(name, "ok" | "success") || rng.bool()
}

pub(super) fn text(format: &str, name: &str, owner: &str, rng: &mut Rng) -> String {
    by_format(format, rng).unwrap_or_else(|| by_name(name, owner, rng))
}

fn by_format(format: &str, rng: &mut Rng) -> Option<String> {
    Some(match format {
        "date" => timestamp(rng)[..10].to_owned(),
        "time" => timestamp(rng)[11..].to_owned(),
        "date-time" => timestamp(rng),
        "duration" => format!("PT{}M", rng.u32(1..60)),
        "email" | "idn-email" => {
            [pick(FIRST_NAMES, rng), ".", pick(LAST_NAMES, rng), "@example.com"]
                .concat()
                .to_ascii_lowercase()
        }
        "hostname" | "idn-hostname" => format!("{}.example.com", pick(NOUNS, rng)),
        "ipv4" | "ip" => format!("192.0.2.{}", rng.u8(1..255)),
        "ipv6" => format!("2001:db8::{:x}", rng.u16(1..)),
        "uri" | "url" | "iri" | "uri-reference" | "iri-reference" | "uri-template" => {
            format!("https://example.com/{}/{}", pick(NOUNS, rng), rng.u32(1..1000))
        }
        "uuid" | "guid" => {
            let [a, b, c, d, e] = [8, 4, 3, 3, 12].map(|length| hex(length, rng));
            format!("{a}-{b}-4{c}-a{d}-{e}")
        }
        "byte" | "base64" => (0..16).map(|_| rng.alphanumeric()).collect(),
        "password" => token(12, rng),
        "json-pointer" => format!("/{}", pick(NOUNS, rng)),
        "relative-json-pointer" => format!("0/{}", pick(NOUNS, rng)),
        "regex" => "^[a-z]+$".to_owned(),
        "int32" | "int64" | "uint32" | "uint64" | "snowflake" => rng.u32(1..1_000_000).to_string(),
        "decimal" | "double" | "float" => format!("{}.{:02}", rng.u32(1..500), rng.u32(..100)),
        _ => return None,
    })
}

fn by_name(name: &str, owner: &str, rng: &mut Rng) -> String {
    let suffix = Suffix::of(name);
    let words = suffix.words();
    let format = match words {
        (_, "email" | "mail") | ("email", "address") => "email",
        (_, "url" | "uri" | "href" | "link" | "website" | "homepage" | "avatar" | "image") => "uri",
        (_, "uuid" | "guid") => "uuid",
        (_, "ip") | ("ip", "address") => "ipv4",
        (_, "host" | "hostname" | "domain") => "hostname",
        (_, "date" | "birthday" | "dob") => "date",
        (_, "at" | "time" | "timestamp" | "created" | "updated" | "modified") => "date-time",
        (_, "amount" | "price" | "total" | "balance") => "decimal",
        (_, "password" | "secret") => "password",
        _ => "",
    };
    if let Some(text) = by_format(format, rng) {
        return text;
    }
    let [first, last, adjective, noun] =
        [FIRST_NAMES, LAST_NAMES, ADJECTIVES, NOUNS].map(|list| pick(list, rng));
    match words {
        ("first" | "given" | "middle", "name") | (_, "firstname") => first.to_owned(),
        ("last" | "family", "name") | (_, "lastname" | "surname") => last.to_owned(),
        ("user", "name") | (_, "username" | "login" | "nickname" | "handle") => {
            format!("{}{}", first.to_lowercase(), rng.u32(10..100))
        }
        ("file", "name") | (_, "filename" | "file") => format!("{noun}.pdf"),
        (whose, "name") if is_person(whose) || is_person(Suffix::of(owner).words().1) => {
            [first, last].join(" ")
        }
        (_, "name" | "title" | "label" | "subject" | "company") => capitalized(&[adjective, noun]),
        (_, "description" | "summary" | "message" | "text" | "body" | "comment" | "note")
        | (_, "detail" | "reason" | "content" | "bio") => {
            ["The ", adjective, " ", noun, " ", pick(VERBS, rng), " the ", pick(NOUNS, rng), "."]
                .concat()
        }
        (_, "phone" | "mobile" | "telephone" | "fax") | ("phone", "number") => {
            format!("+120255501{:02}", rng.u32(..100))
        }
        (_, "address" | "street" | "line") => {
            format!("{} {} Street", rng.u32(1..200), capitalized(&[noun]))
        }
        (_, "city" | "town") => pick(CITIES, rng).to_owned(),
        (_, "zip" | "zipcode" | "postcode") | ("postal" | "zip", "code") => {
            rng.u32(10_000..99_999).to_string()
        }
        (_, "country") | ("country", "code") => {
            pick(&["US", "GB", "DE", "FR", "JP", "BR"], rng).to_owned()
        }
        (_, "currency") | ("currency", "code") => {
            pick(&["USD", "EUR", "GBP", "JPY"], rng).to_owned()
        }
        (_, "language" | "lang" | "locale") => {
            pick(&["en-US", "en-GB", "de-DE", "fr-FR"], rng).to_owned()
        }
        (_, "timezone") | ("time", "zone") => {
            pick(&["Europe/Lisbon", "Asia/Tokyo"], rng).to_owned()
        }
        (_, "color" | "colour") => format!("#{}", hex(6, rng)),
        (_, "state") if Suffix::of(owner).words().1 == "address" => {
            pick(&["CA", "NY", "TX", "WA"], rng).to_owned()
        }
        (_, "status" | "state") => pick(&["active", "pending", "complete"], rng).to_owned(),
        (_, "version") => format!("{}.{}.{}", rng.u32(1..5), rng.u32(..20), rng.u32(..10)),
        (_, "slug") => format!("{adjective}-{noun}"),
        (_, "path") => format!("/{adjective}/{noun}"),
        (_, "sha" | "hash" | "digest" | "checksum" | "fingerprint") => hex(40, rng),
        (_, "id" | "token" | "cursor" | "etag") => token(12, rng),
        (_, "code" | "sku" | "number") => token(6, rng).to_uppercase(),
        _ => noun.to_owned(),
    }
}

pub(super) struct Range {
    pub(super) from: f64,
    pub(super) to: f64,
    /// Whether it is whole even where the schema allows fractions.
    pub(super) whole: bool,
}

pub(super) fn number_range(name: &str, format: &str) -> Range {
    const RECENT_SECONDS: (f64, f64, bool) = (1.6e9, 1.75e9, true);
    let (from, to, whole) = match Suffix::of(name).words() {
        _ if format == "unix-time" => RECENT_SECONDS,
        (_, "at" | "timestamp" | "created" | "updated") => RECENT_SECONDS,
        (_, "id") => (1.0, 100_000.0, true),
        ("retry", "after") => (1.0, 5.0, true),
        (_, "age") => (18.0, 80.0, true),
        (_, "year") => (1990.0, 2025.0, true),
        (_, "month") => (1.0, 12.0, true),
        (_, "day") => (1.0, 28.0, true),
        (_, "port") => (1024.0, 9999.0, true),
        (_, "count" | "quantity" | "page" | "limit" | "size") => (1.0, 50.0, true),
        (_, "latitude" | "lat") => (-90.0, 90.0, false),
        (_, "longitude" | "lng" | "lon") => (-180.0, 180.0, false),
        (_, "rating" | "score") => (1.0, 5.0, false),
        (_, "percent" | "percentage") => (0.0, 100.0, false),
        _ => (1.0, 1000.0, false),
    };
    Range { from, to, whole }
}
