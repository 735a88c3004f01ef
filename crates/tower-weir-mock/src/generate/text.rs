//! Strings of the right length and pattern.

use super::merge::Merged;
use super::{Generator, Position, TooLarge, words};
use crate::schema::{LengthRange, Pattern};

const TRIES: usize = 64;
const USUAL_LENGTH: usize = 10;

impl Generator<'_> {
    pub(super) fn text(
        &mut self,
        merged: &Merged<'_>,
        position: Position<'_>,
    ) -> Result<String, TooLarge> {
        let rules = merged.parts().filter_map(|schema| schema.string.as_deref());
        let length = rules.clone().fold(LengthRange::ANY, |length, rules| length.and(rules.length));
        let patterns: Vec<&Pattern> = rules.filter_map(|rules| rules.pattern.as_deref()).collect();
        self.check_limits(
            patterns.iter().map(|pattern| pattern.shortest()).fold(length.min, usize::max),
        )?;
        let fits = |text: &str| {
            length.contains(text.chars().count())
                && patterns.iter().all(|pattern| pattern.matches(text))
        };

        let mut text = words::text(merged.format(), position.name, position.owner, &mut self.rng);
        if position.distinct && merged.format().is_empty() && self.rng.bool() {
            text.insert_str(0, &words::token(3, &mut self.rng));
        }
        text = self.resized(text, merged.format(), length);
        for turn in 0..if patterns.is_empty() { 0 } else { TRIES } {
            if fits(&text) && (turn > 0 || patterns.iter().all(|pattern| pattern.is_checked())) {
                break;
            }
            let wanted = length.nearest(if turn < 4 {
                USUAL_LENGTH
            } else {
                self.rng.usize(..4 * USUAL_LENGTH)
            });
            let steps;
            (text, steps) = patterns[turn % patterns.len()].sample(wanted, turn, &mut self.rng);
            self.validator.steps += steps;
            self.check_limits(text.len())?;
            // A pattern with an open end matches more than its samples.
            let padding =
                words::token(length.min.saturating_sub(text.chars().count()), &mut self.rng);
            text.insert_str(if turn % 2 == 0 { text.len() } else { 0 }, &padding);
        }
        Ok(text)
    }

    /// Cuts or pads ASCII text where its format can bear it.
    fn resized(&mut self, text: String, format: &str, length: LengthRange) -> String {
        let wanted = length.nearest(text.len());
        let (head, tail) = match format {
            _ if wanted == text.len() => return text,
            "date-time" | "time" if wanted > text.len() => {
                let digits = wanted.max(text.len() + 2) - text.len() - 1;
                return text.replace('Z', &format!(".{}Z", "0".repeat(digits)));
            }
            "byte" => return words::token(length.nearest(wanted + 3) / 4 * 4, &mut self.rng),
            "email" | "idn-email" => ("", "@a.test"),
            "uri" | "url" | "iri" => ("https://a.test/", ""),
            _ => (text[..wanted.min(text.len())].trim_end(), ""),
        };
        let middle = words::token(wanted.saturating_sub(head.len() + tail.len()), &mut self.rng);
        format!("{head}{middle}{tail}")
    }
}
