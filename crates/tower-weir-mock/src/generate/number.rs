//! Numbers within their bounds, and of a size that suits their name.

use fastrand::Rng;

use super::merge::Merged;
use super::words;
use crate::json::Json;
use crate::schema::{Bound, Types};

pub(super) fn make(kind: Types, merged: &Merged<'_>, name: &str, rng: &mut Rng) -> Json {
    let rules = merged.parts().filter_map(|schema| schema.number.as_deref());
    let minimums = rules.clone().filter_map(|rules| rules.minimum.as_ref());
    let maximums = rules.clone().filter_map(|rules| rules.maximum.as_ref());
    let multiples: Vec<f64> = rules.filter_map(|rules| rules.multiple_of).collect();
    let usual = words::number_range(name, merged.format());

    // The number is a count of steps; the first size of step with one in bounds is taken.
    let integers = (kind == Types::INTEGER).then_some(1.0);
    let own_step = multiples.iter().copied().chain(integers).reduce(common_multiple);
    let steps = match own_step {
        Some(_) => own_step.as_slice(),
        None => &[1.0, 1e-2, 1e-4, 1e-8, 1e-14][usize::from(!usual.whole)..],
    };
    let lowest =
        |step| minimums.clone().map(|bound| first_step(bound, step, 1.0)).fold(f64::MIN, f64::max);
    let highest = |step| {
        maximums.clone().map(|bound| -first_step(bound, step, -1.0)).fold(f64::MAX, f64::min)
    };
    let Some(step) = steps.iter().copied().find(|&step| lowest(step) <= highest(step)) else {
        return minimums
            .chain(maximums)
            .next()
            .map_or(0.into(), |bound| Json::Number(bound.value.clone()));
    };

    let (lowest, highest) = (lowest(step), highest(step));
    let (mut from, mut to) = ((usual.from / step).ceil(), (usual.to / step).ceil());
    if !merged.is_first_round() {
        // The usual range has failed, or is too narrow for a long list of distinct numbers.
        (from, to) = (0.0, 1e6);
    }
    let width = (to - from).max(100.0);
    let (from, to) = match (from.max(lowest), to.min(highest)) {
        (from, to) if from <= to => (from, to),
        _ if lowest > to => (lowest, highest.min(lowest + width)),
        _ => (lowest.max(highest - width), highest),
    };
    let mut draw = || rounded((from + (rng.f64() * (to - from + 1.0)).floor()).min(to) * step);
    // Validators that divide floats take 0.3 for no multiple of 0.1, so prefer one that they take.
    let divides = |number: &f64| multiples.iter().all(|step| (number / step).fract() == 0.0);
    as_json(std::iter::repeat_with(&mut draw).take(32).find(divides).unwrap_or_else(draw))
}

fn as_json(number: f64) -> Json {
    if number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
        (number as i64).into()
    } else {
        number.into()
    }
}

/// The first count of steps inside a bound, going in the direction `inward`.
fn first_step(bound: &Bound, step: f64, inward: f64) -> f64 {
    let edge = rounded(bound.value.as_f64() * inward / step);
    let beyond = (edge.floor() + 1.0).max(edge.next_up());
    if bound.exclusive { beyond } else { edge.ceil() }
}

fn common_multiple(a: f64, b: f64) -> f64 {
    let mut multiples = (1..=1000).map(|times| rounded(a.max(b) * f64::from(times)));
    multiples.find(|multiple| rounded(multiple / a.min(b)).fract() == 0.0).unwrap_or(a * b)
}

/// Without the noise that arithmetic leaves in the last digits.
fn rounded(number: f64) -> f64 {
    if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) }
}
