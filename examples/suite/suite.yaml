# Twenty small Python tasks, model-written. docs/selection.md describes the format.
generate: {context: [test_visible.py, solution.py], writes: solution.py, reply_tokens: 160}
post: {tests: test_visible.py, timeout: 30, env: &quick {PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1}}
sealed: {tests: test_sealed.py, timeout: 30, env: *quick}
oracle: {tests: test_oracle.py, timeout: 30, env: *quick}

oracle_files:
  test_oracle.py: |
    """The solution must agree with the reference on 500 random inputs, and leave its arguments as they were."""
    import copy
    import random
    from pathlib import Path

    import solution
    from reference import solution as reference

    dice = random.Random(0)

    def number(low=-9, high=9):
        return dice.randint(low, high)

    def numbers(most=8):
        return [number() for _ in range(number(0, most))]

    def text(letters, most=10):
        return "".join(dice.choices(letters, k=number(0, most)))

    def test_agrees():
        (name,) = (name for name in vars(reference) if not name.startswith("_"))
        for _ in range(500):
            arguments = eval(Path("arguments.txt").read_text())
            given = copy.deepcopy(arguments)
            assert getattr(solution, name)(*given) == getattr(reference, name)(*arguments), arguments
            assert given == arguments, "it changed its arguments"

tasks:
  clamp:
    goal: "Write clamp(x, low, high): x, or the nearer bound if x is outside them."
    files:
      solution.py: |
        def clamp(x, low, high):
            ...
      test_visible.py: |
        from solution import clamp
        def test():
            assert clamp(9, 0, 5) == 5
            assert clamp(3, 0, 5) == 3
      test_sealed.py: |
        from solution import clamp
        def test():
            assert clamp(-4, -2, 2) == -2
            assert clamp(1, 1, 1) == 1
    reference:
      solution.py: |
        def clamp(x, low, high):
            return sorted([low, x, high])[1]
    oracle_files:
      arguments.txt: '(number(), *sorted([number(), number()]))'

  digit_sum:
    goal: "Write digit_sum(n): the sum of the digits of the integer n. Ignore its sign."
    files:
      solution.py: |
        def digit_sum(n):
            ...
      test_visible.py: |
        from solution import digit_sum
        def test():
            assert digit_sum(472) == 13
      test_sealed.py: |
        from solution import digit_sum
        def test():
            assert digit_sum(-35) == 8
            assert digit_sum(0) == 0
    reference:
      solution.py: |
        def digit_sum(n):
            return sum(map(int, str(abs(n))))
    oracle_files:
      arguments.txt: '(number(-9999, 9999),)'

  unique:
    goal: "Write unique(items): the list without repeats, in order of first appearance."
    files:
      solution.py: |
        def unique(items):
            ...
      test_visible.py: |
        from solution import unique
        def test():
            assert unique([3, 1, 3, 2]) == [3, 1, 2]
      test_sealed.py: |
        from solution import unique
        def test():
            assert unique([]) == []
            assert unique(["b", "a", "b"]) == ["b", "a"]
    reference:
      solution.py: |
        def unique(items):
            return list(dict.fromkeys(items))
    oracle_files:
      arguments.txt: '(numbers(),)'

  chunks:
    goal: "Write chunks(items, size): the list cut into lists of that size. The last may be shorter."
    files:
      solution.py: |
        def chunks(items, size):
            ...
      test_visible.py: |
        from solution import chunks
        def test():
            assert chunks([1, 2, 3], 2) == [[1, 2], [3]]
      test_sealed.py: |
        from solution import chunks
        def test():
            assert chunks([], 3) == []
            assert chunks([4, 5], 1) == [[4], [5]]
    reference:
      solution.py: |
        def chunks(items, size):
            return [items[i : i + size] for i in range(0, len(items), size)]
    oracle_files:
      arguments.txt: '(numbers(), number(1, 5))'

  initials:
    goal: "Write initials(name): the first letter of each word, in upper case, joined."
    files:
      solution.py: |
        def initials(name):
            ...
      test_visible.py: |
        from solution import initials
        def test():
            assert initials("red green blue") == "RGB"
      test_sealed.py: |
        from solution import initials
        def test():
            assert initials("") == ""
            assert initials(" to  be ") == "TB"
    reference:
      solution.py: |
        def initials(name):
            return "".join(word[0] for word in name.split()).upper()
    oracle_files:
      arguments.txt: '(text("abC  "),)'

  flatten:
    goal: "Write flatten(lists): the items of a list of lists, in one list."
    files:
      solution.py: |
        def flatten(lists):
            ...
      test_visible.py: |
        from solution import flatten
        def test():
            assert flatten([[1, 2], [3]]) == [1, 2, 3]
      test_sealed.py: |
        from solution import flatten
        def test():
            assert flatten([]) == []
            assert flatten([[], [5], [5]]) == [5, 5]
    reference:
      solution.py: |
        def flatten(lists):
            return [item for each in lists for item in each]
    oracle_files:
      arguments.txt: '([numbers() for _ in range(number(0, 4))],)'

  is_leap:
    goal: "Fix is_leap(year): of the years that end a century, only those divisible by 400 are leap years."
    files:
      solution.py: |
        def is_leap(year):
            return year % 4 == 0
      test_visible.py: |
        from solution import is_leap
        def test():
            assert is_leap(2024)
            assert not is_leap(1900)
      test_sealed.py: |
        from solution import is_leap
        def test():
            assert is_leap(2000)
            assert not is_leap(2023)
    reference:
      solution.py: |
        def is_leap(year):
            return year % 400 == 0 or (year % 4 == 0 and year % 100 != 0)
    oracle_files:
      arguments.txt: '(number(1, 1500) * number(1, 4) * 5,)'

  sum_to:
    goal: "Fix sum_to(n): the sum of the integers from 1 to n, including n. It is 0 if n is below 1."
    files:
      solution.py: |
        def sum_to(n):
            return sum(range(n))
      test_visible.py: |
        from solution import sum_to
        def test():
            assert sum_to(4) == 10
      test_sealed.py: |
        from solution import sum_to
        def test():
            assert sum_to(1) == 1
            assert sum_to(-3) == 0
    reference:
      solution.py: |
        def sum_to(n):
            return sum(range(1, n + 1))
    oracle_files:
      arguments.txt: '(number(-20, 200),)'

  running_total:
    goal: "Write running_total(numbers): the list of the sums so far."
    files:
      solution.py: |
        def running_total(numbers):
            ...
      test_visible.py: |
        from solution import running_total
        def test():
            assert running_total([3, 1, 4]) == [3, 4, 8]
      test_sealed.py: |
        from solution import running_total
        def test():
            assert running_total([]) == []
            assert running_total([5, -5]) == [5, 0]
    reference:
      solution.py: |
        def running_total(numbers):
            return [sum(numbers[: i + 1]) for i in range(len(numbers))]
    oracle_files:
      arguments.txt: '(numbers(),)'

  reverse_words:
    goal: "Write reverse_words(text): its words in reverse order, with one space between them."
    files:
      solution.py: |
        def reverse_words(text):
            ...
      test_visible.py: |
        from solution import reverse_words
        def test():
            assert reverse_words("one two") == "two one"
      test_sealed.py: |
        from solution import reverse_words
        def test():
            assert reverse_words(" a  b c") == "c b a"
            assert reverse_words("") == ""
    reference:
      solution.py: |
        def reverse_words(text):
            return " ".join(reversed(text.split()))
    oracle_files:
      arguments.txt: '(text("ab  "),)'

  is_palindrome:
    goal: "Fix is_palindrome(text): it must ignore case, and everything but letters and digits."
    files:
      solution.py: |
        def is_palindrome(text):
            return text == text[::-1]
      test_visible.py: |
        from solution import is_palindrome
        def test():
            assert is_palindrome("No, on")
            assert not is_palindrome("ab")
      test_sealed.py: |
        from solution import is_palindrome
        def test():
            assert is_palindrome("")
            assert not is_palindrome("1a2")
    reference:
      solution.py: |
        def is_palindrome(text):
            kept = [c for c in text.lower() if c.isalnum()]
            return kept == kept[::-1]
    oracle_files:
      arguments.txt: '(text("aAb1 ,_", 5),)'

  rotate:
    goal: "Write rotate(items, k): a new list, rotated right by k places. k may exceed the length."
    files:
      solution.py: |
        def rotate(items, k):
            ...
      test_visible.py: |
        from solution import rotate
        def test():
            assert rotate([1, 2, 3], 1) == [3, 1, 2]
      test_sealed.py: |
        from solution import rotate
        def test():
            assert rotate([1, 2, 3], 5) == [2, 3, 1]
            assert rotate([], 2) == []
    reference:
      solution.py: |
        def rotate(items, k):
            return [items[(i - k) % len(items)] for i in range(len(items))]
    oracle_files:
      arguments.txt: '(numbers(), number(0, 20))'

  second_largest:
    goal: "Write second_largest(numbers): the second largest distinct value, or None if there is none."
    files:
      solution.py: |
        def second_largest(numbers):
            ...
      test_visible.py: |
        from solution import second_largest
        def test():
            assert second_largest([4, 9, 9, 2]) == 4
      test_sealed.py: |
        from solution import second_largest
        def test():
            assert second_largest([7, 7]) is None
            assert second_largest([-3, -8]) == -8
    reference:
      solution.py: |
        def second_largest(numbers):
            below = [n for n in numbers if n < max(numbers)]
            return max(below, default=None)
    oracle_files:
      arguments.txt: '(numbers(),)'

  median:
    goal: "Fix median(numbers): the list is unsorted, and an even count gives the mean of the middle two."
    files:
      solution.py: |
        def median(numbers):
            return numbers[len(numbers) // 2]
      test_visible.py: |
        from solution import median
        def test():
            assert median([9, 1, 4, 2]) == 3
      test_sealed.py: |
        from solution import median
        def test():
            assert median([5, 9, 1]) == 5
            assert median([1, 2]) == 1.5
    reference:
      solution.py: |
        def median(numbers):
            ordered = sorted(numbers)
            return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
    oracle_files:
      arguments.txt: '([number(), *numbers()],)'

  clock:
    goal: "Write clock(seconds): the time as minutes and seconds, like 2:05. Minutes may exceed 59."
    files:
      solution.py: |
        def clock(seconds):
            ...
      test_visible.py: |
        from solution import clock
        def test():
            assert clock(125) == "2:05"
      test_sealed.py: |
        from solution import clock
        def test():
            assert clock(0) == "0:00"
            assert clock(3670) == "61:10"
    reference:
      solution.py: |
        def clock(seconds):
            return f"{seconds // 60}:{seconds % 60:02}"
    oracle_files:
      arguments.txt: '(number(0, 99999),)'

  is_sorted:
    goal: "Fix is_sorted(items): equal neighbours are in order."
    files:
      solution.py: |
        def is_sorted(items):
            return all(a < b for a, b in zip(items, items[1:]))
      test_visible.py: |
        from solution import is_sorted
        def test():
            assert is_sorted([1, 2, 2])
            assert not is_sorted([2, 1])
      test_sealed.py: |
        from solution import is_sorted
        def test():
            assert is_sorted([])
            assert not is_sorted([1, 3, 2])
    reference:
      solution.py: |
        def is_sorted(items):
            return items == sorted(items)
    oracle_files:
      arguments.txt: '(numbers(4),)'

  pages:
    goal: "Fix pages(count, size): how many pages count items need, with size items on a page."
    files:
      solution.py: |
        def pages(count, size):
            return count // size
      test_visible.py: |
        from solution import pages
        def test():
            assert pages(11, 5) == 3
      test_sealed.py: |
        from solution import pages
        def test():
            assert pages(10, 5) == 2
            assert pages(0, 5) == 0
    reference:
      solution.py: |
        def pages(count, size):
            return -(-count // size)
    oracle_files:
      arguments.txt: '(number(0, 200), number(1, 12))'

  differences:
    goal: "Write differences(numbers): the list of each number minus the one before it."
    files:
      solution.py: |
        def differences(numbers):
            ...
      test_visible.py: |
        from solution import differences
        def test():
            assert differences([3, 7, 6]) == [4, -1]
      test_sealed.py: |
        from solution import differences
        def test():
            assert differences([5]) == []
            assert differences([]) == []
    reference:
      solution.py: |
        def differences(numbers):
            return [b - a for a, b in zip(numbers, numbers[1:])]
    oracle_files:
      arguments.txt: '(numbers(),)'

  mask:
    goal: "Write mask(text): the text with every character but the last four replaced by *."
    files:
      solution.py: |
        def mask(text):
            ...
      test_visible.py: |
        from solution import mask
        def test():
            assert mask("123456") == "**3456"
      test_sealed.py: |
        from solution import mask
        def test():
            assert mask("abc") == "abc"
            assert mask("aaaaa") == "*aaaa"
    reference:
      solution.py: |
        def mask(text):
            return text[-4:].rjust(len(text), "*")
    oracle_files:
      arguments.txt: '(text("ab12"),)'

  balanced:
    goal: "Write balanced(text): whether its round brackets match. Ignore other characters."
    files:
      solution.py: |
        def balanced(text):
            ...
      test_visible.py: |
        from solution import balanced
        def test():
            assert balanced("(a(b))")
            assert not balanced(")(")
      test_sealed.py: |
        from solution import balanced
        def test():
            assert balanced("")
            assert not balanced("(()")
    reference:
      solution.py: |
        def balanced(text):
            depth = 0
            for c in text:
                depth += (c == "(") - (c == ")")
                if depth < 0:
                    return False
            return depth == 0
    oracle_files:
      arguments.txt: '(text("(())x[", 6),)'
