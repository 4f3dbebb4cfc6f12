//! Reads the protocol's numbers and strings. Each call gives `None` past the end.

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(taken)
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        Some(self.take(1)?[0])
    }

    /// With the lowest byte first.
    #[inline]
    pub fn number(&mut self, bytes: usize) -> Option<u64> {
        self.take(bytes).map(little_endian)
    }

    /// The bytes that follow a length which itself has `prefix` bytes.
    #[inline]
    pub fn sized(&mut self, prefix: usize) -> Option<&'a [u8]> {
        let length = self.number(prefix)?;
        self.take(length as usize)
    }

    /// A number whose first byte says how long it is.
    pub fn packed(&mut self) -> Option<u64> {
        match self.byte()? {
            252 => self.number(2),
            253 => self.number(3),
            254 => self.number(8),
            small => Some(small.into()),
        }
    }

    pub fn packed_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.packed()?;
        self.take(length as usize)
    }

    pub fn until_zero(&mut self) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.0)?)?;
        self.byte().map(|_| text)
    }
}

#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    let digits = bytes.iter().rev();
    digits.fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

#[inline]
pub fn big_endian(bytes: &[u8]) -> u64 {
    let digits = bytes.iter();
    digits.fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Extends the sign of a number that had so many bytes.
#[inline]
pub fn signed(number: u64, bytes: usize) -> i64 {
    let unused = 64 - 8 * bytes;
    (number << unused) as i64 >> unused
}
