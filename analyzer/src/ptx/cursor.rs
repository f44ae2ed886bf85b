//! Reads the words and numbers of PTX text.

/// A position in the module's text. Every method first skips spaces and comments.
#[derive(Clone)]
pub struct Cursor<'a> {
    text: &'a [u8],
    pub at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// An integer, or the bits of a float of single precision.
    Bits(u64),
    /// It is rounded to the type that takes it.
    Decimal(f64),
}

static IS_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0_u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.');
        byte += 1;
    }
    table
};

/// Goes in chunks, which spares a test for the end of the text at each byte.
#[inline]
fn word_length(text: &[u8]) -> usize {
    let end_in = |bytes: &[u8]| bytes.iter().position(|&byte| !IS_WORD[usize::from(byte)]);
    let (chunks, rest) = text.as_chunks::<16>();
    let in_chunks = chunks.iter().enumerate().find_map(|(index, chunk)| Some(16 * index + end_in(chunk)?));
    in_chunks.unwrap_or_else(|| 16 * chunks.len() + end_in(rest).unwrap_or(rest.len()))
}

/// The number of one to seven digits that `bytes` start with, and how many it has. All digits are read at once.
#[inline(always)]
fn leading_number(bytes: [u8; 8]) -> Option<(u32, usize)> {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let values = u64::from_le_bytes(bytes) ^ (EACH * u64::from(b'0'));
    let others = (values.wrapping_add(EACH * (0x80 - 10)) | values) & (EACH * 0x80);
    let digits = Some(others.trailing_zeros() as usize / 8).filter(|digits| (1..8).contains(digits))?;
    let values = values << (64 - 8 * digits);
    let pairs = (values * 10 + (values >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours as u32 * 10_000 + (fours >> 32) as u32, digits))
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8], at: usize) -> Self {
        Self { text, at }
    }

    fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    /// The next byte that means something.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                ..=b' ' => self.at += 1,
                b'/' if self.skip_comment() => {}
                byte => return Some(byte),
            }
        }
    }

    fn skip_comment(&mut self) -> bool {
        match self.rest() {
            [b'/', b'/', ..] => self.skip_line(),
            [b'/', b'*', body @ ..] => {
                self.at += 2 + memchr::memmem::find(body, b"*/").map_or(body.len(), |end| end + 2)
            }
            _ => return false,
        }
        true
    }

    pub fn skip_line(&mut self) {
        self.at += memchr::memchr(b'\n', self.rest()).unwrap_or(self.rest().len());
    }

    /// Moves past the next `;`, and says whether there was one.
    pub fn skip_statement(&mut self) -> bool {
        while let Some(distance) = memchr::memchr2(b';', b'/', self.rest()) {
            self.at += distance;
            if !self.skip_comment() {
                self.at += 1;
                if self.text[self.at - 1] == b';' {
                    return true;
                }
            }
        }
        self.at = self.text.len();
        false
    }

    /// Moves past the `}` that closes the brace that was just read, and says whether there was one.
    pub fn skip_block(&mut self) -> bool {
        let mut depth = 1_usize;
        while let Some(distance) = memchr::memchr3(b'{', b'}', b'/', self.rest()) {
            self.at += distance;
            if self.skip_comment() {
                continue;
            }
            match self.text[self.at] {
                b'{' => depth += 1,
                b'}' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return true;
            }
        }
        false
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// A name, a directive or a number; empty if something else comes next.
    #[inline]
    pub fn word(&mut self) -> &'a [u8] {
        self.peek();
        let rest = self.rest();
        let length = word_length(rest);
        self.at += length;
        &rest[..length]
    }

    /// An opcode with its modifiers, which may hold `::`; or a label.
    #[inline]
    pub fn opcode(&mut self) -> &'a [u8] {
        let first = self.word();
        let start = self.at - first.len();
        while self.rest().starts_with(b"::") {
            self.at += 2;
            self.word();
        }
        &self.text[start..self.at]
    }

    /// If a name such as `%rd12` comes next: its stem packed into a word, its number and its length.
    #[inline(always)]
    pub fn numbered_register(&self) -> Option<(u32, u32, usize)> {
        let bytes: &[u8; 12] = self.rest().first_chunk().filter(|bytes| bytes[0] == b'%')?;
        let stem_length = 1 + bytes[1..4].iter().take_while(|byte| byte.is_ascii_lowercase()).count();
        let stem = u32::from_be_bytes(*bytes.first_chunk()?) >> (32 - 8 * stem_length);
        let (number, digits) = leading_number(*bytes[stem_length..].first_chunk()?)?;
        (!IS_WORD[usize::from(bytes[stem_length + digits])]).then_some((stem, number, stem_length + digits))
    }

    /// Moves past the `, ` that compilers put between operands, and says whether that came next.
    #[inline(always)]
    pub fn skip_comma(&mut self) -> bool {
        let found = self.text.get(self.at..self.at + 2) == Some(b", ");
        self.at += if found { 2 } else { 0 };
        found
    }

    /// Moves to the end of an operand, past whatever is left of an expression.
    pub fn skip_expression(&mut self) {
        let mut depth = 0_usize;
        while let Some(byte) = self.peek() {
            match byte {
                b';' => break,
                b',' | b')' | b']' | b'}' if depth == 0 => break,
                b'(' | b'[' | b'{' => depth += 1,
                b')' | b']' | b'}' => depth -= 1,
                _ => {}
            }
            self.at += 1;
        }
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let rest = self.eat(b'"').then(|| self.rest())?;
        let length = memchr::memchr2(b'"', b'\n', rest)?;
        self.at += length + 1;
        Some(&rest[..length])
    }

    pub fn number(&mut self) -> Option<Number> {
        let is_negative = self.eat(b'-');
        let first = self.peek().filter(u8::is_ascii_digit)?;
        if let Some(bytes) = self.rest().first_chunk()
            && let Some((number, digits)) = leading_number(*bytes)
            && (first != b'0' || digits == 1)
            && !IS_WORD[usize::from(bytes[digits])]
        {
            self.at += digits;
            return Some(Number::Bits(if is_negative { u64::from(number).wrapping_neg() } else { number.into() }));
        }
        let word = self.word();
        let digits = |digits: &[u8], radix: u32| {
            let digits = digits.strip_suffix(b"U").unwrap_or(digits);
            digits.iter().try_fold(0_u64, |sum, &digit| {
                Some(sum.wrapping_mul(radix.into()).wrapping_add(char::from(digit).to_digit(radix)?.into()))
            })
        };
        let bits = match word {
            [b'0', b'f' | b'F', rest @ ..] => return digits(rest, 16).map(Number::Bits),
            [b'0', b'd' | b'D', rest @ ..] => {
                let number = f64::from_bits(digits(rest, 16)?);
                return Some(Number::Decimal(if is_negative { -number } else { number }));
            }
            [b'0', b'x' | b'X', rest @ ..] => digits(rest, 16),
            [b'0', b'b' | b'B', rest @ ..] => digits(rest, 2),
            [b'0', rest @ ..] => digits(rest, 8),
            _ => digits(word, 10),
        };
        match bits {
            Some(bits) => Some(Number::Bits(if is_negative { bits.wrapping_neg() } else { bits })),
            None => str::from_utf8(word)
                .ok()?
                .parse()
                .ok()
                .map(|number: f64| Number::Decimal(if is_negative { -number } else { number })),
        }
    }

    pub fn integer(&mut self) -> Option<u64> {
        match self.number()? {
            Number::Bits(bits) => Some(bits),
            Number::Decimal(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_leading_numbers_of_up_to_seven_digits() {
        for number in (0..9_999_999).step_by(7919).chain([1, 9, 10, 9_999_999]) {
            for after in ["/", ":", ",", "\u{e9}"] {
                let text = format!("{number}{after}        ");
                let expected = Some((number, number.to_string().len()));
                assert_eq!(super::leading_number(*text.as_bytes().first_chunk().unwrap()), expected);
            }
        }
        assert_eq!([*b"12345678", *b"x1234567"].map(super::leading_number), [None; 2]);
    }
}
