//! When two values count as the same.

use report::live::{Class, Field, Shape};
use sys::arch::float::with_widest_vectors;

/// Data with no more values than this is taken for the result of a sum.
const FEW_VALUES: u64 = 64;

/// What the user has asked for. Any one that is given replaces all the defaults.
#[derive(Clone, Copy, Default)]
pub struct Tolerance {
    relative: Option<f64>,
    absolute: Option<f64>,
    ulps: Option<u64>,
}

/// Two numbers agree if they are within any of these.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    relative: f64,
    absolute: f64,
    ulps: u64,
}

/// What the defaults depend on.
#[derive(Clone, Copy)]
pub struct Scale {
    pub values: u64,
    /// How many times as large the region's largest data is, and so how many terms a value may be the sum of.
    pub terms: u64,
    /// The largest number in any of its data. A difference of such numbers has their rounding error.
    pub magnitude: f64,
}

impl Tolerance {
    pub fn from_environment() -> Tolerance {
        let number = |name| sys::env::setting(name, |text| text.parse().ok().filter(|it: &f64| *it >= 0.0));
        let ulps = sys::env::setting("FERRY_ULPS", |text| text.parse().ok());
        Tolerance { relative: number("FERRY_REL"), absolute: number("FERRY_ABS"), ulps }
    }

    pub fn is_default(self) -> bool {
        self.relative.is_none() && self.absolute.is_none() && self.ulps.is_none()
    }

    /// For floats, and for doubles or anything wider.
    pub fn bounds(self, Scale { values, terms, magnitude }: Scale) -> [Bounds; 2] {
        let Tolerance { relative, absolute, ulps } = self;
        let given =
            Bounds { relative: relative.unwrap_or(0.0), absolute: absolute.unwrap_or(0.0), ulps: ulps.unwrap_or(0) };
        [(f32::EPSILON.into(), [1e-5, 1e-3], 16.0), (f64::EPSILON, [1e-11, 1e-8], 1024.0)].map(
            |(epsilon, least, steps)| {
                let (least, terms): (f64, f64) = (least[usize::from(values <= FEW_VALUES)], terms as f64);
                let usual = Bounds {
                    relative: (terms * epsilon).clamp(least, 0.25),
                    absolute: terms.max(steps) * epsilon * magnitude,
                    ulps: 0,
                };
                if self.is_default() { usual } else { given }
            },
        )
    }
}

impl Bounds {
    /// It never lets an infinity or a NaN pass.
    #[inline(always)]
    fn are_near(self, host: f64, device: f64) -> bool {
        let distance = (host - device).abs();
        (distance < f64::INFINITY) & (distance <= self.absolute.max(self.relative * host.abs().max(device.abs())))
    }
}

/// One value of each side's, as its bits.
#[derive(Clone, Copy)]
pub struct Pair {
    pub class: Class,
    pub size: usize,
    pub bits: [u128; 2],
}

fn float(class: Class, size: usize, bits: u128) -> f64 {
    // Both kinds of long double have 15 bits of exponent.
    let wide = |head: u16, fraction: u64| {
        let magnitude = match head & 0x7fff {
            0x7fff => {
                if fraction == 0 {
                    f64::INFINITY
                } else {
                    f64::NAN
                }
            }
            exponent => (1.0 + fraction as f64 / 2f64.powi(64)) * 2f64.powi(i32::from(exponent) - 16383),
        };
        if head >> 15 == 0 { magnitude } else { -magnitude }
    };
    match (class, size) {
        (Class::Extended, _) => wide((bits >> 64) as u16, (bits as u64) << 1),
        (_, 4) => f32::from_bits(bits as u32).into(),
        (_, 8) => f64::from_bits(bits as u64),
        _ => wide((bits >> 112) as u16, (bits >> 48) as u64),
    }
}

impl Pair {
    pub fn new(class: Class, sides: [&[u8]; 2]) -> Pair {
        let bits = sides.map(|bytes| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)));
        Pair { class, size: sides[0].len(), bits }
    }

    pub fn is_float(self) -> bool {
        matches!(self.class, Class::Float | Class::Extended)
    }

    fn integer(self, side: usize) -> i128 {
        let unused = if self.class == Class::Signed { 128 - 8 * self.size as u32 } else { 0 };
        (self.bits[side] << unused) as i128 >> unused
    }

    pub fn numbers(self) -> [f64; 2] {
        [0, 1].map(|side| {
            if self.is_float() { float(self.class, self.size, self.bits[side]) } else { self.integer(side) as f64 }
        })
    }

    pub fn texts(self) -> [String; 2] {
        [0, 1].map(|side| match (self.class, self.size) {
            (Class::Unknown, _) => format!("{:#x}", self.bits[side]),
            (Class::Float, 4) => format!("{:?}", f32::from_bits(self.bits[side] as u32)),
            (Class::Float | Class::Extended, _) => format!("{:?}", self.numbers()[side]),
            _ => self.integer(side).to_string(),
        })
    }

    pub fn agrees(self, bounds: &[Bounds; 2]) -> bool {
        let as_float = |size: usize, shift: u32| Pair {
            class: Class::Float,
            size,
            bits: self.bits.map(|bits| bits >> shift & !(u128::MAX << (8 * size))),
        };
        // A small integer would be a subnormal number.
        let is_number = |pair: Pair| pair.numbers().iter().all(|it| *it == 0.0 || (1e-30..1e30).contains(&it.abs()));
        let may_agree = |pair: Pair| pair.bits[0] == pair.bits[1] || is_number(pair) && pair.agrees(bounds);
        match (self.class, self.size) {
            _ if self.bits[0] == self.bits[1] => true,
            (Class::Unknown, 8) => may_agree(as_float(8, 0)) || may_agree(as_float(4, 0)) && may_agree(as_float(4, 32)),
            (Class::Unknown, 4) => may_agree(as_float(4, 0)),
            (Class::Float | Class::Extended, _) => {
                let ([host, device], bounds) = (self.numbers(), bounds[usize::from(self.size > 4)]);
                let sign = 1 << (8 * self.size - 1);
                let [first, second] =
                    self.bits.map(|bits| if bits & sign == 0 { bits as i128 } else { -((bits ^ sign) as i128) });
                let is_within_ulps =
                    host.is_finite() && device.is_finite() && first.abs_diff(second) <= bounds.ulps.into();
                host.is_nan() && device.is_nan() || bounds.are_near(host, device) || is_within_ulps
            }
            _ => false,
        }
    }
}

/// The size of its numbers, if it is nothing but floats or nothing but doubles.
pub fn plain_floats(shape: &Shape) -> Option<usize> {
    match shape.fields[..] {
        [Field { class: Class::Float, size: size @ (4 | 8), count, .. }] if size * count == shape.stride => {
            Some(size as usize)
        }
        _ => None,
    }
}

/// Whether all such numbers are near each other. If not, they may still agree.
pub fn are_all_near(size: usize, host: &[u8], device: &[u8], bounds: &[Bounds; 2]) -> bool {
    #[inline(always)]
    fn all<const N: usize>(host: &[u8], device: &[u8], bounds: Bounds, number: impl Fn([u8; N]) -> f64) -> bool {
        let pairs = host.as_chunks().0.iter().zip(device.as_chunks().0);
        host.len().is_multiple_of(N)
            & pairs.fold(true, |all, (&host, &device)| all & bounds.are_near(number(host), number(device)))
    }
    with_widest_vectors(
        #[inline(always)]
        || match size {
            4 => all(host, device, bounds[0], |bytes| f32::from_ne_bytes(bytes).into()),
            _ => all(host, device, bounds[1], f64::from_ne_bytes),
        },
    )
}

/// Calls `each` with the offset, the field and the size of each value that lies wholly in `len` bytes from `start` on.
pub fn each_value(shape: &Shape, start: u64, len: usize, mut each: impl FnMut(usize, &Field, usize)) {
    let (end, stride) = (start + len as u64, shape.stride.max(1));
    let first = shape.start + start.saturating_sub(shape.start) / stride * stride;
    for element in (first..end).step_by(stride as usize) {
        for field in &shape.fields {
            let run = element + field.offset;
            let (skipped, fitting) =
                (start.saturating_sub(run).div_ceil(field.size), end.saturating_sub(run) / field.size);
            (skipped..fitting.min(field.count))
                .for_each(|index| each((run + index * field.size - start) as usize, field, field.size as usize));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doubles(host: f64, device: f64) -> Pair {
        Pair::new(Class::Float, [&host.to_ne_bytes(), &device.to_ne_bytes()])
    }

    #[test]
    fn the_defaults_let_a_reordered_sum_pass_and_no_lost_term() {
        let terms: Vec<f32> = (0..1_000_000).map(|index| 0.1 + (index % 7) as f32).collect();
        let (forward, in_parts): (f32, f32) =
            (terms.iter().sum(), terms.chunks(1000).map(|it| it.iter().sum::<f32>()).sum());
        let bounds = Tolerance::default().bounds(Scale { values: 1, terms: terms.len() as u64, magnitude: 0.0 });
        assert!(
            forward != in_parts
                && Pair::new(Class::Float, [&forward.to_ne_bytes(), &in_parts.to_ne_bytes()]).agrees(&bounds)
        );
        assert!(!doubles(1e6, 1e6 - 1.0).agrees(&bounds));
    }

    #[test]
    fn no_tolerance_lets_a_nan_or_an_infinity_pass_for_a_number() {
        let loosest = Tolerance { relative: Some(f64::MAX), absolute: Some(f64::INFINITY), ulps: Some(u64::MAX) };
        let bounds = loosest.bounds(Scale { values: 1, terms: 1, magnitude: 1.0 });
        for wrong in [f64::NAN, f64::INFINITY] {
            assert!(!doubles(f64::MAX, wrong).agrees(&bounds) && !doubles(wrong, 1.0).agrees(&bounds));
            assert!(!are_all_near(8, &1f64.to_ne_bytes(), &wrong.to_ne_bytes(), &bounds));
        }
        assert!(doubles(f64::NAN, -f64::NAN).agrees(&bounds));
    }

    #[test]
    fn ulps_count_across_zero() {
        let bounds =
            Tolerance { ulps: Some(2), ..Tolerance::default() }.bounds(Scale { values: 1, terms: 1, magnitude: 1.0 });
        let least = f64::from_bits(1);
        assert!(doubles(-least, least).agrees(&bounds) && doubles(1.0, 1f64.next_up().next_up()).agrees(&bounds));
        assert!(!doubles(1f64.next_down(), 1f64.next_up().next_up()).agrees(&bounds));
    }

    #[test]
    fn without_a_type_small_integers_must_be_equal() {
        let bounds = Tolerance::default().bounds(Scale { values: 1, terms: 1, magnitude: 0.0 });
        let untyped = |pair: Pair| Pair { class: Class::Unknown, ..pair }.agrees(&bounds);
        assert!(untyped(doubles(1.0, 1.0 + 1e-12)) && !untyped(doubles(1.0, 1.1)));
        assert!(!untyped(Pair::new(Class::Signed, [&1_000_000i64.to_ne_bytes(), &1_000_001i64.to_ne_bytes()])));
    }
}
