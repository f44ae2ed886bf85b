//! Compressed streams: which of them may hold device code, and their expansion within a limit.

use std::io::{self, Read};

use flate2::bufread::{GzDecoder, ZlibDecoder};
use zstd::zstd_safe;

use super::search::{self, Content, Hit, Search};
use super::{MAX_UNPACKED_BYTES, Packing, identify, number_at};

/// A stream is expanded only if this much of its content shows a sign of device code.
const PREVIEW_BYTES: u64 = 4096;

/// Enough input for the preview: zstd decodes a whole block of up to 128 KiB before it gives anything.
const PREVIEW_INPUT_BYTES: usize = 160 << 10;

/// What starting a decoder counts as, against the search's limit.
const DECODER_COST_BYTES: usize = 2048;

#[derive(Debug, Clone, Copy)]
pub(super) enum Compression {
    /// One raw block, which does not state its own size.
    Lz4 {
        size: usize,
    },
    Zstd,
    Gzip,
    Zlib,
}

pub(super) fn read_zstd(file: &[u8], start: usize, search: &mut Search) -> Option<usize> {
    Compression::Zstd.preview(&file[start..], search)?;
    let end = zstd_safe::find_frame_compressed_size(&file[start..]).ok().map(|size| start + size);
    search.looked_ahead += if end.is_none() { file.len() - start } else { 0 };
    // A frame whose end cannot be found is damaged, and expanding it will say how.
    search
        .hits
        .push(Hit::new(start, Content::Stored(start..end.unwrap_or(file.len()), Packing::Stream(Compression::Zstd))));
    end
}

pub(super) fn read_gzip(file: &[u8], start: usize, search: &mut Search) -> Option<usize> {
    Compression::Gzip.preview(&file[start..], search)?;
    search.hits.push(Hit::new(start, Content::Stored(start..file.len(), Packing::Stream(Compression::Gzip))));
    None
}

/// Clang's compressed offload bundle. Its zlib form is read here; its zstd form has a signature of its own.
pub(super) fn read_compressed_bundle(file: &[u8], start: usize, search: &mut Search) -> Option<usize> {
    let version = number_at::<2>(file, start + 4)?;
    let method = number_at::<2>(file, start + 6)?;
    let stream = match (version, method) {
        (1, 0) => start + 20,
        (2, 0) => start + 24,
        (3, 0) => start + 32,
        _ => return None,
    };
    Compression::Zlib.preview(file.get(stream..)?, search)?;
    search.hits.push(Hit::new(start, Content::Stored(stream..file.len(), Packing::Stream(Compression::Zlib))));
    None
}

impl Compression {
    /// Expands `input`, and takes its size from `budget`.
    pub fn expand(self, mut input: &[u8], budget: &mut usize) -> Result<Vec<u8>, String> {
        let too_large = || format!("expands to more than {} MiB, which is the limit", MAX_UNPACKED_BYTES >> 20);
        let stated_size = match self {
            Compression::Lz4 { size } => size as u64,
            Compression::Zstd => zstd_safe::get_frame_content_size(input).ok().flatten().unwrap_or(0),
            Compression::Gzip | Compression::Zlib => 0,
        };
        if stated_size > *budget as u64 {
            return Err(too_large());
        }
        let mut content = Vec::new();
        content.try_reserve_exact(stated_size as usize).map_err(|cause| cause.to_string())?;
        let outcome = self.decode(&mut input, *budget as u64 + 1, &mut content);
        *budget = budget.checked_sub(content.len()).ok_or_else(too_large)?;
        outcome.map_err(|cause| format!("the compressed data is cut short or damaged: {cause}"))?;
        Ok(content)
    }

    /// `Some` if the stream starts like something that holds device code.
    fn preview(self, input: &[u8], search: &mut Search) -> Option<()> {
        let input = &input[..input.len().min(PREVIEW_INPUT_BYTES)];
        let mut rest = input;
        let mut content = Vec::new();
        // What was decoded before an error still tells what the stream is.
        let _ = self.decode(&mut rest, PREVIEW_BYTES, &mut content);
        search.looked_ahead += input.len() - rest.len() + DECODER_COST_BYTES;
        (identify::is_host_or_bundle(&content) || search::has_signature(&content)).then_some(())
    }

    fn decode(self, input: &mut &[u8], limit: u64, content: &mut Vec<u8>) -> io::Result<()> {
        let decoder: Box<dyn Read> = match self {
            Compression::Lz4 { size } => {
                content.resize(size, 0);
                let written = lz4_flex::block::decompress_into(input, content).map_err(io::Error::other)?;
                content.truncate(written);
                return Ok(());
            }
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(input)?.single_frame()),
            Compression::Gzip => Box::new(GzDecoder::new(input)),
            Compression::Zlib => Box::new(ZlibDecoder::new(input)),
        };
        decoder.take(limit).read_to_end(content).map(drop)
    }
}
