// Divides by zero, which only --trap-fp minds. With an argument it then crashes.
int main(int argc, char **argv) {
  volatile double zero = 0, one = 1;
  volatile int first = 11, second = 22;
  one /= zero; // @divide
  if (argc > 1)
    *(volatile int *)0 = first + second; // @crash
  return 0;
}
