//! Declaring the file's tables and values.
//!
//! serde's `flatten` would lose both line numbers and unknown keys, so these macros write the keys
//! that tables share into each table.

/// Declares a table that refuses unknown keys. With `: Match` it also has the keys that match
/// requests, and a method `matching`.
macro_rules! table {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        #[derive(Clone, Debug, PartialEq, serde::Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema), schemars(!remote))]
        #[serde(deny_unknown_fields, remote = "Self")]
        $(#[$attribute])*
        pub struct $name { $($fields)* }

        // serde's derived code would also take a list, as the fields in order. `remote = "Self"`
        // makes that code an inherent function, which is only ever given a table.
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                struct Visitor;
                impl<'de> serde::de::Visitor<'de> for Visitor {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str("a table")
                    }

                    fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<$name, A::Error> {
                        $name::deserialize(serde::de::value::MapAccessDeserializer::new(map))
                    }
                }
                input.deserialize_map(Visitor)
            }
        }
    };
    ($(#[$attribute:meta])* pub struct $name:ident: Match { $($fields:tt)* }) => {
        table! {
            $(#[$attribute])*
            pub struct $name: Match<$crate::Headers<$crate::HeaderTest>> { $($fields)* }
        }
    };
    ($(#[$attribute:meta])* pub struct $name:ident: Match<$headers:ty> { $($fields:tt)* }) => {
        table! {
            $(#[$attribute])*
            pub struct $name {
                /// Matches these paths, in axum's syntax: `/users/{id}`, `/files/{*rest}`.
                #[serde(default)]
                pub path: $crate::OneOrMore<$crate::PathPattern>,
                /// Matches these paths and all below them, by whole segments.
                #[serde(default)]
                pub prefix: $crate::OneOrMore<$crate::Prefix>,
                /// Matches these methods. `GET` covers `HEAD`.
                #[serde(default)]
                pub method: $crate::OneOrMore<$crate::Method>,
                /// Matches these hosts: `api.example.com`, `*.example.com`.
                #[serde(default)]
                pub host: $crate::OneOrMore<$crate::HostPattern>,
                /// Matches requests with all of these headers.
                #[serde(default)]
                pub headers: $headers,
                $($fields)*
            }
        }

        impl $name {
            /// The requests that this table is about.
            pub fn matching(&self) -> $crate::Match {
                let Self { path, prefix, method, host, headers, .. } = self;
                $crate::Match::of_table(path, prefix, method, host, headers)
            }
        }
    };
}

/// Reads a type from a string through its `FromStr`, whose error says what is wrong. `$example`
/// completes "expected ...".
macro_rules! from_text {
    ($name:ident, $example:literal) => {
        from_text!($name, $example, { "type": "string", "description": $example });
    };
    ($name:ident, $example:expr, $schema:tt) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any($crate::value::FromStrVisitor::expecting($example))
            }
        }

        schema!($name, $schema);
    };
}

/// Gives the JSON Schema of a type that has its own `Deserialize`.
macro_rules! schema {
    ($name:ident, $schema:tt) => {
        #[cfg(test)]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

/// Declares a choice of words, read in any letter case and with `-`, `_` or a space between parts.
///
/// As a `struct`, it gives words to the variants of an enum that a layer already has.
macro_rules! words {
    (
        $(#[$attribute:meta])*
        pub enum $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $(#[$attribute])*
        pub enum $name { $($(#[$about])* $variant,)* }

        words!(@parse $name, $($word => Self::$variant,)*);
    };
    (
        $(#[$attribute:meta])*
        pub struct $name:ident($enum:ty) { $($variant:ident = $word:literal,)* }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $(#[$attribute])*
        pub struct $name(pub $enum);

        words!(@parse $name, $($word => Self(<$enum>::$variant),)*);
    };
    (@parse $name:ident, $($word:literal => $value:expr,)*) => {
        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match &*$crate::value::plain_word(text) {
                    $($word => Ok($value),)*
                    _ => Err($crate::explain::unknown("value", text, &[$($word),*])),
                }
            }
        }

        from_text!($name, concat!("one of these words, in quotes:" $(, " \"", $word, "\"")*), { "enum": [$($word),*] });
    };
}
