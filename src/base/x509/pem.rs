//! Taking a PEM text apart. Each block comes back with one newline after each line.

fn blocks(text: &str) -> impl Iterator<Item = String> {
    let mut lines = text.lines().map(str::trim);
    std::iter::from_fn(move || {
        let mut block = format!("{}\n", lines.find(|line| line.starts_with("-----BEGIN "))?);
        loop {
            let line = lines.next()?;
            block.extend([line, "\n"]);
            if line.starts_with("-----END ") {
                return Some(block);
            }
        }
    })
}

pub(crate) fn certificates(text: &str) -> impl Iterator<Item = String> {
    blocks(text).filter(|block| block.starts_with("-----BEGIN CERTIFICATE-----"))
}

/// The first certificate, or nothing.
pub(crate) fn first(text: &str) -> String {
    certificates(text).next().unwrap_or_default()
}

pub(crate) fn key(text: &str) -> Option<String> {
    blocks(text).find(|block| block.ends_with("PRIVATE KEY-----\n"))
}
