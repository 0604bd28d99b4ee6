// expect: mismatch
// The region names only the struct. Its particles have padding, pointers and a stale scale.
// says: `cloud.particles[2].position[1]` is 6.0 on the host and 2.0 on the device
#pragma omp begin declare target
float scale = 1;
#pragma omp end declare target

struct Particle {
  char is_active;
  float position[3];
  Particle *self;
};
struct Cloud {
  Particle *particles;
  int count;
};

int main() {
  Cloud cloud{new Particle[4](), 4};
  cloud.particles[2].position[1] = 2;
#pragma omp target enter data map(to: cloud, cloud.particles[0:4])
  scale = 3;
#ifdef FIXED
#pragma omp target update to(scale)
#endif
#pragma omp target map(alloc: cloud) // <- here
  for (int i = 0; i < cloud.count; i++) {
    cloud.particles[i].self = &cloud.particles[i];
    for (float &x : cloud.particles[i].position) x *= scale;
  }
#pragma omp target exit data map(from: cloud.particles[0:4]) map(release: cloud)
  return cloud.particles[2].position[1] != 6;
}
