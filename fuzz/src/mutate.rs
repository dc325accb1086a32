//! Mutations that keep a text's shape. libFuzzer's own seldom put one whole word in another's place.

use std::ops::Range;

use libfuzzer_sys::fuzzer_mutate;

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % end
    }

    /// Some part of `text` that lies between two of `separators`.
    pub fn part(&mut self, text: &[u8], separators: &[u8]) -> Range<usize> {
        let parts = || text.split(|it| separators.contains(it));
        let chosen = self.below(parts().count());
        let start = parts().take(chosen).map(|it| it.len() + 1).sum();
        start..start + parts().nth(chosen).unwrap().len()
    }

    /// A word, or one name in a path.
    fn word(&mut self, text: &[u8]) -> Range<usize> {
        let separators: &[u8] = if self.below(2) == 0 { b" \r\n" } else { b" \r\n/" };
        self.part(text, separators)
    }
}

/// Puts `new` in the place of `old`, if that fits. Gives the new size.
pub fn replace(data: &mut [u8], size: usize, most: usize, old: Range<usize>, new: &[u8]) -> usize {
    let new_size = size - old.len() + new.len();
    if new_size > most {
        return size;
    }
    data.copy_within(old.end..size, old.start + new.len());
    data[old.start..][..new.len()].copy_from_slice(new);
    new_size
}

/// Half the time, copies a line, or replaces a word with one or two of the input's or of `words`.
pub fn by_words(data: &mut [u8], size: usize, most: usize, seed: u32, words: &str) -> usize {
    let (mut random, text) = (Random(seed.into()), &data[..size]);
    let (old, new) = match random.below(8) {
        choice if choice < 4 || size > most || text.contains(&0) => {
            return fuzzer_mutate(data, size, most);
        }
        4 => {
            let at = random.part(text, b"\n").start;
            (at..at, [&text[random.part(text, b"\n")], b"\n"].concat())
        }
        choice => {
            let old = random.word(text);
            let mut word = || match random.below(2) {
                0 => &text[random.word(text)],
                _ => &words.as_bytes()[random.part(words.as_bytes(), b" ")],
            };
            (old, if choice == 5 { [word(), word()].concat() } else { word().to_vec() })
        }
    };
    replace(data, size, most, old, &new)
}
