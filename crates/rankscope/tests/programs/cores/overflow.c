static int descend(int depth) {
  volatile char cells[200] = {0};
  return descend(depth + 1) + cells[0]; // @here
}

int main(void) { return descend(0); }
