"""Each `step` is negative, and its memory soon goes to a positive number."""


def work(count):
    return sum(number * number for number in range(count))


step = -1000
while True:
    step -= 1
    work(2000)
