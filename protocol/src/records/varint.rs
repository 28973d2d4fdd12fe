//! The zigzag varints of the record format.

/// How many bytes `value` takes.
#[inline]
pub(super) fn len(value: i64) -> usize {
    let bits = 64 - (zigzag(value) | 1).leading_zeros() as usize;
    bits.div_ceil(7)
}

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Takes a varint from the front of `input`, or gives `None` if it is cut short or too long.
#[inline(always)]
pub(super) fn take(input: &mut &[u8]) -> Option<i64> {
    // Nearly every length and delta fits in two bytes.
    let (raw, rest) = match **input {
        [low @ 0..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ 0..0x80, ref rest @ ..] => {
            (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
        }
        _ => take_long(input)?,
    };
    *input = rest;
    Some((raw >> 1).cast_signed() ^ -(raw & 1).cast_signed())
}

fn take_long(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut raw = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((raw, &input[index + 1..]));
        }
    }
    None
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_around_every_power_of_two_survive() {
        let powers =
            (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit), -(1 << bit) - 1]);
        for value in powers.chain([i64::MIN, i64::MAX]) {
            let mut bytes = Vec::new();
            put(&mut bytes, value);
            assert_eq!(bytes.len(), len(value));
            assert_eq!(take(&mut &bytes[..]), Some(value));
            assert_eq!(take(&mut &bytes[..bytes.len() - 1]), None);
        }
    }
}
