//! Numbers as people write and read them.

/// Reads `5000`, `10k`, `1.5M` or `64KiB`.
fn number(text: &str) -> Result<f64, String> {
    const SUFFIXES: [(&str, f64); 5] = [("KiB", 1024.0), ("MiB", 1_048_576.0), ("k", 1e3), ("M", 1e6), ("", 1.0)];
    SUFFIXES
        .iter()
        .find_map(|(suffix, scale)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * scale))
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or_else(|| "expected a number such as 500, 10k, 5M or 64KiB".into())
}

pub fn count<T: TryFrom<u64>, const MIN: u64, const MAX: u64>(text: &str) -> Result<T, String> {
    let number = number(text)?;
    let whole = number.round() as u64;
    let fits = (number - number.round()).abs() < 1e-6 && (MIN..=MAX).contains(&whole);
    T::try_from(whole).ok().filter(|_| fits).ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
}

pub fn bytes<const MIN: u64, const MAX: u64>(text: &str) -> Result<usize, String> {
    count::<usize, MIN, MAX>(text)
}

pub fn seconds(text: &str) -> Result<f64, String> {
    Some(number(text)?).filter(|number| *number <= 1e9).ok_or_else(|| "expected at most 1000M".into())
}

pub fn positive(text: &str) -> Result<f64, String> {
    Some(seconds(text)?).filter(|number| *number >= 1e-3).ok_or_else(|| "expected at least 0.001".into())
}

/// Three significant digits, or all of the whole part.
pub fn digits(value: f64) -> String {
    let decimals = [9.995, 99.95].iter().filter(|&&limit| value < limit && value != 0.0).count();
    format!("{value:.decimals$}")
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    digits(value) + units[unit]
}

pub fn show_count(value: f64) -> String {
    scaled(value, 1000.0, &["", "k", "M", "G"])
}

pub fn show_nanos(value: f64) -> String {
    scaled(value, 1000.0, &[" ns", " µs", " ms", " s"])
}

pub fn show_bytes(value: f64) -> String {
    scaled(value, 1024.0, &[" B", " KiB", " MiB", " GiB"])
}

/// A broker's words, without anything that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_take_suffixes_and_keep_to_their_range() {
        let read = count::<u64, 1, 2_000_000>;
        assert_eq!(["7", "10k", "1.1M", "64KiB"].map(read), [7, 10_000, 1_100_000, 65_536].map(Ok));
        for refused in ["0", "3M", "1.5", "-1", "nan", "ten", ""] {
            assert!(read(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn figures_show_three_digits() {
        assert_eq!([0.0, 270.4, 999.7, 68_449.0, 5.5e6].map(show_count), ["0", "270", "1.00k", "68.4k", "5.50M"]);
        assert_eq!((show_nanos(13_040.0), show_bytes(8192.0)), ("13.0 µs".into(), "8.00 KiB".into()));
    }
}
