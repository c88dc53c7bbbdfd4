//! Cuts a byte stream into lines, in bounded memory.

const LONGEST: usize = 64 * 1024;

#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    /// Hands on each complete line with its newline, and an overlong one in pieces without.
    pub fn push(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8])) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.partial.len() >= LONGEST {
                self.flush(&mut each);
            }
        }
    }

    /// The lines that `bytes` completes, each after `label`.
    pub fn labelled(&mut self, label: &str, bytes: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        self.push(bytes, |line| add_line(&mut text, label, line));
        text
    }

    /// The same for a last line that has no newline.
    pub fn labelled_rest(&mut self, label: &str) -> Vec<u8> {
        let mut text = Vec::new();
        self.flush(|line| add_line(&mut text, label, line));
        text
    }

    fn flush(&mut self, mut each: impl FnMut(&[u8])) {
        if !self.partial.is_empty() {
            each(&self.partial);
            self.partial.clear();
        }
    }
}

fn add_line(text: &mut Vec<u8>, label: &str, line: &[u8]) {
    for part in [label.as_bytes(), b": ", line.strip_suffix(b"\n").unwrap_or(line), b"\n"] {
        text.extend_from_slice(part);
    }
}
