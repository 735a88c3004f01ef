//! The gateways' policy file, in all its versions.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::drills::{BAN_AFTER, ESTIMATE, QUOTA, REDIS_TIMEOUT};
use crate::gateway::ADMIN_TOKEN;
use crate::limits::{LIMITS, Limit, STREAMS};
use crate::upstream::Upstream;

pub(crate) struct Policy {
    pub(crate) path: PathBuf,
    /// It wraps, as the file uses it for the last byte of an address.
    pub(crate) version: u8,
    template: String,
}

impl Policy {
    pub(crate) fn write(folder: &Path, redis: &str, upstreams: &[Upstream]) -> io::Result<Self> {
        let urls: Vec<_> = upstreams.iter().map(|it| format!("http://{}", it.address)).collect();
        let template = include_str!("policy.toml")
            .replace("$ADMIN_TOKEN", ADMIN_TOKEN)
            .replace("$REDIS_URL", redis)
            .replace("$REDIS_TIMEOUT", &format!("{REDIS_TIMEOUT:?}"))
            .replace("$BAN_AFTER", &BAN_AFTER.to_string())
            .replace("$ESTIMATE", &ESTIMATE.to_string())
            .replace("$QUOTA", QUOTA)
            .replace("$UPSTREAMS", &format!("{urls:?}"))
            .replace("$STREAMS", &STREAMS.to_string())
            + &LIMITS.each_ref().map(table).concat();
        let mut policy = Self { path: folder.join("weir.toml"), version: 0, template };
        policy.change()?;
        Ok(policy)
    }

    pub(crate) fn change(&mut self) -> io::Result<()> {
        self.version = self.version.wrapping_add(1);
        self.replace(&self.template.replace("$VERSION", &self.version.to_string()))
    }

    /// A mistake that is found only after every rule has been read.
    pub(crate) fn spoil(&self) -> io::Result<()> {
        let spoilt = self.template.replace("$VERSION", "0");
        self.replace(
            &(spoilt + "\n[[route]]\nupstream = 'https://127.0.0.1:1'\nca = 'missing.pem'\n"),
        )
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let next = self.path.with_extension("next");
        fs::write(&next, text)?;
        fs::rename(next, &self.path)
    }
}

fn table(Limit { name, settings, .. }: &Limit) -> String {
    format!(
        "\n[[rate_limit]]\nname = '{name}'\npath = '/limited/{name}'\n\
         allow = ['192.0.2.$VERSION']\n{settings}\n"
    )
}
