//! Reads the attributes of a DICOM file that Lamella needs, up to its pixel data.

use std::{
    collections::HashMap,
    io::{self, BufReader, Read, Seek, SeekFrom},
};

/// The group in the high 16 bits, and the element in the low.
pub(super) type Tag = u32;

/// The parent of a top-level attribute.
pub(super) const ROOT: Tag = 0;
pub(super) const ITEM: Tag = 0xFFFE_E000;
const ITEM_END: Tag = 0xFFFE_E00D;
const SEQUENCE_END: Tag = 0xFFFE_E0DD;
const PIXEL_DATA: Tag = 0x7FE0_0010;
pub(super) const TRANSFER_SYNTAX: Tag = 0x0002_0010;
pub(super) const PIXEL_MEASURES: Tag = 0x0028_9110;
pub(super) const PLANE_POSITION: Tag = 0x0048_021A;
pub(super) const MATRIX_ORIGIN: Tag = 0x0048_0008;
/// The first two are the shared and the per-frame functional groups.
const PARSED_SEQUENCES: [Tag; 5] =
    [0x5200_9229, 0x5200_9230, PIXEL_MEASURES, PLANE_POSITION, MATRIX_ORIGIN];
/// Others, such as the patient's group, are skipped.
const PARSED_GROUPS: [u32; 7] = [0x0002, 0x0008, 0x0020, 0x0028, 0x0040, 0x0048, 0x7FE0];

const IMPLICIT_LITTLE_ENDIAN: &str = "1.2.840.10008.1.2";
/// Their attributes are not little-endian, or are compressed.
const UNPARSED_SYNTAXES: [&str; 2] = ["1.2.840.10008.1.2.2", "1.2.840.10008.1.2.1.99"];
const UNDEFINED_LENGTH: u32 = u32::MAX;
const MAX_DEPTH: usize = 32;
/// Enough for an extended offset table of 8 million frames.
const MAX_VALUE_BYTES: u32 = 64 << 20;

#[derive(Default)]
pub(super) struct Attributes {
    /// By parent sequence and tag, in file order.
    values: HashMap<(Tag, Tag), Vec<Vec<u8>>>,
    /// The offset of the value of Pixel Data.
    pub pixel_offset: Option<u64>,
}

impl Attributes {
    /// After an error, `self` holds the attributes that precede it.
    pub fn parse(&mut self, reader: impl Read + Seek) -> io::Result<()> {
        let mut reader = BufReader::new(reader);
        reader.seek(SeekFrom::Start(128))?;
        if read_array(&mut reader)? != *b"DICM" {
            return Err(io::Error::other("it has no DICOM signature"));
        }
        let mut parser = Parser { reader, position: 132, attributes: self };
        parser.parse_elements(Some(ROOT), u64::MAX, None, 0)
    }

    pub fn get_all(&self, parent: Tag, tag: Tag) -> &[Vec<u8>] {
        self.values.get(&(parent, tag)).map_or(&[], Vec::as_slice)
    }

    /// Empty if the attribute is absent.
    pub fn get_text(&self, parent: Tag, tag: Tag) -> &str {
        self.get_all(parent, tag).first().map_or("", |value| to_text(value))
    }

    /// A top-level US or UL value.
    pub fn get_unsigned(&self, tag: Tag) -> Option<u32> {
        match self.get_all(ROOT, tag).first()?[..] {
            [a, b] => Some(u16::from_le_bytes([a, b]).into()),
            [a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d])),
            _ => None,
        }
    }
}

pub(super) fn to_text(value: &[u8]) -> &str {
    str::from_utf8(value).unwrap_or_default().trim_matches([' ', '\0'])
}

pub(super) fn to_tag([a, b, c, d]: [u8; 4]) -> Tag {
    u32::from_le_bytes([c, d, a, b])
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}

struct Parser<'a, R> {
    reader: BufReader<R>,
    position: u64,
    attributes: &'a mut Attributes,
}

impl<R: Read + Seek> Parser<'_, R> {
    fn read<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.position += N as u64;
        read_array(&mut self.reader)
    }

    /// Parses until the offset `end` or the end of the sequence. Nothing is stored if `parent` is
    /// `None`. `is_implicit` is `None` until the file meta information has been parsed.
    fn parse_elements(
        &mut self,
        parent: Option<Tag>,
        end: u64,
        mut is_implicit: Option<bool>,
        depth: usize,
    ) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "its sequences are nested over {MAX_DEPTH} deep"
            )));
        }
        while self.position < end {
            let tag = to_tag(self.read()?);
            if is_implicit.is_none() && tag >> 16 != 2 {
                let syntax = self.attributes.get_text(ROOT, TRANSFER_SYNTAX);
                if UNPARSED_SYNTAXES.contains(&syntax) {
                    return Ok(());
                }
                is_implicit = Some(syntax == IMPLICIT_LITTLE_ENDIAN);
            }
            let (length, has_unknown_type) =
                self.read_length(is_implicit == Some(true) || tag >> 16 == 0xFFFE)?;
            match tag {
                SEQUENCE_END if depth > 0 => return Ok(()),
                // The items of a sequence are parsed as one list.
                ITEM | ITEM_END if parent.is_some() || length == UNDEFINED_LENGTH => continue,
                PIXEL_DATA if depth == 0 => {
                    self.attributes.pixel_offset = Some(self.position);
                    return Ok(());
                }
                _ => {}
            }
            let child = parent.and(PARSED_SEQUENCES.contains(&tag).then_some(tag));
            if child.is_some() || length == UNDEFINED_LENGTH {
                let end = if length == UNDEFINED_LENGTH {
                    u64::MAX
                } else {
                    self.position + u64::from(length)
                };
                self.parse_elements(
                    child,
                    end,
                    Some(is_implicit == Some(true) || has_unknown_type),
                    depth + 1,
                )?;
                continue;
            }
            self.position += u64::from(length);
            match parent
                .filter(|_| PARSED_GROUPS.contains(&(tag >> 16)) && length <= MAX_VALUE_BYTES)
            {
                Some(parent) => {
                    let mut value = Vec::new();
                    self.reader.by_ref().take(length.into()).read_to_end(&mut value)?;
                    self.attributes.values.entry((parent, tag)).or_default().push(value);
                }
                None => self.reader.seek_relative(length.into())?,
            }
        }
        Ok(())
    }

    /// Also returns whether the value representation is UN, whose content is encoded implicitly.
    fn read_length(&mut self, is_implicit: bool) -> io::Result<(u32, bool)> {
        let bytes = self.read::<4>()?;
        Ok(match &bytes[..2] {
            _ if is_implicit => (u32::from_le_bytes(bytes), false),
            [b'O', _] | b"SQ" | b"SV" | b"UC" | b"UN" | b"UR" | b"UT" | b"UV" => {
                (u32::from_le_bytes(self.read()?), bytes.starts_with(b"UN"))
            }
            _ => (u16::from_le_bytes([bytes[2], bytes[3]]).into(), false),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A private sequence and Pixel Measures, both of undefined length, then Rows and Pixel Data.
    fn create_file() -> Vec<u8> {
        let open = b"SQ\0\0\xFF\xFF\xFF\xFF\xFE\xFF\x00\xE0\xFF\xFF\xFF\xFF\x28\0\x30\0DS\x04\0";
        let close = b"\xFE\xFF\x0D\xE0\0\0\0\0\xFE\xFF\xDD\xE0\0\0\0\0";
        let parts: [&[u8]; 11] = [
            &[0; 128],
            b"DICM\x02\0\x10\0UI\x14\x001.2.840.10008.1.2.1\0",
            b"\x09\0\x01\x10",
            open,
            b"9\\9 ",
            close,
            b"\x28\0\x10\x91",
            open,
            b"1\\2 ",
            close,
            b"\x28\0\x10\0US\x02\0\x00\x01\xE0\x7F\x10\0OB\0\0\0\0\0\0",
        ];
        parts.concat()
    }

    #[test]
    fn only_known_sequences_are_stored() {
        let (file, mut attributes) = (create_file(), Attributes::default());
        attributes.parse(io::Cursor::new(&file)).unwrap();
        assert_eq!(attributes.get_all(PIXEL_MEASURES, 0x0028_0030), [b"1\\2 "]);
        assert_eq!(attributes.get_unsigned(0x0028_0010), Some(256));
        assert_eq!(
            (attributes.values.len(), attributes.pixel_offset),
            (3, Some(file.len() as u64))
        );
    }

    #[test]
    fn mutated_files_are_parsed_or_rejected_but_never_panic() {
        let (mut rng, mut error_count) = (fastrand::Rng::with_seed(11), 0);
        for _ in 0..20_000 {
            let mut file = create_file();
            for _ in 0..3 {
                let index = rng.usize(132..file.len());
                file[index] = if rng.bool() { 0xFF } else { rng.u8(..) };
            }
            error_count +=
                usize::from(Attributes::default().parse(io::Cursor::new(&file)).is_err());
        }
        assert!((2000..19_000).contains(&error_count), "{error_count}");
    }
}
