//! The tables in which device code looks up a host function's address. Their layout is that of GCC's device runtime.

use map::{DeviceAddr, HostAddr};

pub type Pairs = [(HostAddr, DeviceAddr)];

/// GCC 14's form: the pairs, and a zero.
pub fn list(pairs: &Pairs) -> Vec<u64> {
    pairs.iter().flat_map(|(host, device)| [host.0 as u64, device.0]).chain([0]).collect()
}

/// The device code knows a table's size by its position in this series: the greatest prime below each power of two from 8.
fn size_at(position: u32) -> u64 {
    let is_prime =
        |number: u64| (2..).take_while(|factor| factor * factor <= number).all(|factor| !number.is_multiple_of(factor));
    (2..8u64 << position).rev().find(|&number| is_prime(number)).unwrap_or(7)
}

/// The slots at which a lookup of `host` looks, in order.
fn probes(host: HostAddr, size: u64) -> impl Iterator<Item = usize> {
    let hash = u64::from((host.0 ^ host.0 >> 32) as u32);
    let stride = 1 + hash % (size - 2);
    (0..size).map(move |step| ((hash + step * stride) % size) as usize)
}

/// GCC 15's form: four words of header, then a hash table of pairs. It is at most a quarter full, so lookups are short.
pub fn hash_table(pairs: &Pairs) -> Vec<u64> {
    let position = (0..).find(|&position| size_at(position) > 4 * pairs.len() as u64).unwrap_or(0);
    let size = size_at(position);
    let mut slots = vec![[0; 2]; size as usize];
    for &(host, device) in pairs {
        if let Some(slot) = probes(host, size).find(|&slot| [0, host.0 as u64].contains(&slots[slot][0])) {
            slots[slot] = [host.0 as u64, device.0];
        }
    }
    [size, pairs.len() as u64, 0, position.into()].into_iter().chain(slots.into_iter().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_those_that_device_code_expects() {
        assert_eq!([0, 1, 2, 3, 8, 13].map(size_at), [7, 13, 31, 61, 2039, 65521]);
    }

    #[test]
    fn every_function_is_found_before_an_empty_slot() {
        let pairs: Vec<_> = (1..3000).map(|n| (HostAddr(0x5555_0000_0000 + 16 * n), DeviceAddr(n as u64))).collect();
        let table = hash_table(&pairs);
        let slots = table[4..].as_chunks::<2>().0;
        for (host, device) in pairs {
            let found =
                probes(host, table[0]).map(|slot| slots[slot]).find(|&[key, _]| key == 0 || key == host.0 as u64);
            assert_eq!(found, Some([host.0 as u64, device.0]));
        }
    }
}
