//! Declarations of variables, parameters and registers.

use super::cursor::Cursor;
use super::opcode::{StateSpace, Type};

#[derive(Clone, Debug)]
pub struct Declaration<'a> {
    pub name: &'a [u8],
    /// Where its directive starts in the text.
    pub position: u32,
    pub position_of_name: u32,
    /// `None` for registers.
    pub space: Option<StateSpace>,
    pub element: Type,
    pub alignment: u32,
    /// In bytes; `None` for an array with an open length.
    pub size: Option<u64>,
    pub is_array: bool,
    pub is_extern: bool,
    is_exported: bool,
    /// For `%r<8>`, the 8.
    pub family: Option<u32>,
}

impl<'a> Declaration<'a> {
    /// Reads the directives and the first name of a declaration.
    pub fn parse(cursor: &mut Cursor<'a>) -> Self {
        cursor.peek();
        let mut new = Self {
            name: &[],
            position: cursor.at as u32,
            position_of_name: 0,
            space: None,
            element: Type::default(),
            alignment: 0,
            size: None,
            is_array: false,
            is_extern: false,
            is_exported: false,
            family: None,
        };
        let mut vector = 1;
        let mut describes_pointee = false;
        while cursor.peek() == Some(b'.') {
            for directive in cursor.opcode().split(|&byte| byte == b'.') {
                match directive {
                    b"extern" => new.is_extern = true,
                    b"visible" | b"weak" | b"common" => new.is_exported = true,
                    b"ptr" => describes_pointee = true,
                    b"align" => {
                        let alignment =
                            cursor.integer().filter(|alignment| alignment.is_power_of_two()).unwrap_or(1) as u32;
                        new.alignment = if describes_pointee { new.alignment } else { alignment };
                    }
                    b"attribute" => {
                        while cursor.peek().is_some() && !cursor.eat(b')') {
                            cursor.at += 1;
                        }
                    }
                    [b'v', count @ (b'2' | b'4' | b'8')] => vector = u32::from(count - b'0'),
                    _ => {
                        new.space = new.space.or(StateSpace::named(directive));
                        new.element = Type::named(directive).unwrap_or(new.element);
                    }
                }
            }
        }
        // A texture or a sampler is a 64-bit handle.
        let bytes = vector * if new.element.width == 0 { 8 } else { new.element.bytes() };
        new.alignment = if new.alignment == 0 { bytes } else { new.alignment };
        new.size = Some(bytes.into());
        new.named(cursor)
    }

    /// Whether another module can name it.
    pub fn is_linked(&self) -> bool {
        self.is_extern || self.is_exported
    }

    /// The next name of a list such as `.reg .b32 a, b`.
    pub fn sibling(&self, cursor: &mut Cursor<'a>) -> Self {
        let size = if self.is_array { Some(self.element.bytes().into()) } else { self.size };
        Self { size, is_array: false, family: None, ..self.clone() }.named(cursor)
    }

    fn named(mut self, cursor: &mut Cursor<'a>) -> Self {
        self.name = cursor.word();
        self.position_of_name = (cursor.at - self.name.len()) as u32;
        if cursor.eat(b'<') {
            self.family = cursor.integer().map(|count| count.try_into().unwrap_or(u32::MAX));
            cursor.eat(b'>');
        }
        while cursor.eat(b'[') {
            self.is_array = true;
            self.size = cursor.integer().zip(self.size).and_then(|(length, size)| length.checked_mul(size));
            cursor.eat(b']');
        }
        self
    }

    /// Reads a parenthesised list of parameters, if one comes next.
    pub fn parse_list(cursor: &mut Cursor<'a>) -> Vec<Self> {
        let mut list = Vec::new();
        if cursor.eat(b'(') {
            while cursor.peek() == Some(b'.') {
                list.push(Self::parse(cursor));
                cursor.eat(b',');
            }
            cursor.eat(b')');
        }
        list
    }
}
