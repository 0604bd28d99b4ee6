//! The environment variables that more than one back end obeys.

use std::sync::LazyLock;

use sys::env::{parse_size, setting};

/// `FERRY_DEVICE_MEMORY`.
pub fn capacity() -> Option<u64> {
    static CAPACITY: LazyLock<Option<u64>> =
        LazyLock::new(|| setting("FERRY_DEVICE_MEMORY", |text| parse_size(text, 1).filter(|&bytes| bytes > 0)));
    *CAPACITY
}

/// `GOMP_OPENACC_DIM`, with 0 for what it leaves open.
#[inline]
pub fn default_dimensions() -> [u32; 3] {
    static DIMENSIONS: LazyLock<[u32; 3]> =
        LazyLock::new(|| setting("GOMP_OPENACC_DIM", parse_dimensions).unwrap_or_default());
    *DIMENSIONS
}

/// `gangs:workers:vector`, where any may be left out.
fn parse_dimensions(text: &str) -> Option<[u32; 3]> {
    let mut dimensions = [0; 3];
    for (index, part) in text.split(':').map(str::trim).enumerate() {
        *dimensions.get_mut(index)? = if part.is_empty() { 0 } else { part.parse().ok()? };
    }
    Some(dimensions)
}

#[cfg(test)]
mod tests {
    use super::parse_dimensions;

    #[test]
    fn any_dimension_may_be_left_out() {
        assert_eq!(parse_dimensions("8"), Some([8, 0, 0]));
        assert_eq!(parse_dimensions(": 4 :32"), Some([0, 4, 32]));
        assert_eq!(parse_dimensions("1:2:3:4"), None);
        assert_eq!(parse_dimensions("many"), None);
    }
}
