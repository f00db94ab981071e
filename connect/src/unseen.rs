/// Why a settings file fails to parse at `offset`, if the cause is a character that is hard to see in an editor.
pub fn unseen_cause(text: &str, offset: usize) -> Option<&'static str> {
    let start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |newline| newline + 1);
    let line = text.get(start..)?.lines().next()?;
    if text.contains('\0') {
        Some("the file holds NUL bytes, as UTF-16 does: save it as UTF-8")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("this line has curly quotes: use straight ones")
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{202f}', '\u{3000}']) {
        Some("this line has a non-breaking or invisible space: use a plain one")
    } else if line.contains('\r') {
        Some("lines end in a bare carriage return: save the file with LF or CRLF")
    } else {
        None
    }
}
