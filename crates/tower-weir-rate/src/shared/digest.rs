//! The hash that stands for a key in a store. It is part of the stored format.

use std::hash::{Hash, Hasher};

use siphasher::sip::SipHasher24;

// These bytes never occur in UTF-8, so no two pairs of names give the same input.
const END_OF_RULE: u8 = 0xff;
const END_OF_PLAN: u8 = 0xfe;
const NO_PLAN: u8 = 0xff;

/// SipHash-2-4 with a key of zeros, fed the same bytes on every platform.
#[derive(Clone, Debug)]
pub struct Digest(SipHasher24);

impl Digest {
    /// A digest that has taken in the names of a rule and its plan, and awaits a key's value.
    pub fn new(rule: &str, plan: Option<&str>) -> Self {
        let mut digest = Self(SipHasher24::new());
        digest.write(rule.as_bytes());
        digest.write_u8(END_OF_RULE);
        match plan {
            Some(plan) => {
                digest.write(plan.as_bytes());
                digest.write_u8(END_OF_PLAN);
            }
            None => digest.write_u8(NO_PLAN),
        }
        digest
    }

    /// The digest of a key's value.
    pub fn of(&self, value: &(impl Hash + ?Sized)) -> u64 {
        let mut digest = self.clone();
        value.hash(&mut digest);
        digest.finish()
    }
}

// The signed methods call these.
impl Hasher for Digest {
    #[inline]
    fn finish(&self) -> u64 {
        self.0.finish()
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    fn write_u16(&mut self, number: u16) {
        self.write(&number.to_le_bytes());
    }

    fn write_u32(&mut self, number: u32) {
        self.write(&number.to_le_bytes());
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.write(&number.to_le_bytes());
    }

    fn write_u128(&mut self, number: u128) {
        self.write(&number.to_le_bytes());
    }

    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_is_of_the_documented_bytes() {
        let of = |bytes: &[u8]| SipHasher24::new().hash(bytes);
        assert_eq!(Digest::new("api", None).of("ann"), of(b"api\xff\xffann\xff"));
        assert_eq!(
            Digest::new("api", Some("paid")).of(&7_usize),
            of(b"api\xffpaid\xfe\x07\0\0\0\0\0\0\0")
        );
    }
}
