//! Rows of CSV.

use csv_core::{ReadFieldResult, ReaderBuilder};

/// Cells lose the spaces around them.
pub fn read(text: &str, separator: u8) -> Vec<Vec<String>> {
    let (mut reader, mut input) = (ReaderBuilder::new().delimiter(separator).build(), text.as_bytes());
    let (mut rows, mut row, mut cell, mut length) = (Vec::new(), Vec::new(), vec![0; input.len() + 1], 0);
    loop {
        let (result, read, written) = reader.read_field(input, &mut cell[length..]);
        (input, length) = (&input[read..], length + written);
        match result {
            ReadFieldResult::InputEmpty => {}
            ReadFieldResult::Field { record_end } => {
                row.push(String::from_utf8_lossy(&cell[..std::mem::take(&mut length)]).trim().to_owned());
                rows.extend(record_end.then(|| std::mem::take(&mut row)));
            }
            ReadFieldResult::End | ReadFieldResult::OutputFull => return rows,
        }
    }
}

/// A spreadsheet would take text that begins like a formula for one, also after a semicolon that is not in quotes.
pub fn text_cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    match text.contains([',', ';', '"', '\t', '\r', '\n']) {
        true => format!("\"{guard}{}\"", text.replace('"', "\"\"")),
        false => format!("{guard}{text}"),
    }
}
