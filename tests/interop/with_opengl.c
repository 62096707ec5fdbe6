/* A headless OpenGL program whose buffers and textures are lent to sennet. */
#define EGL_NO_X11
#define GL_GLEXT_PROTOTYPES
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/glcorearb.h>

#include "pictures.h"

#define EGL_OK(call) ((call) ? (void)0 : fail_test(__FILE__, __LINE__, "%s gave EGL error 0x%x", #call, eglGetError()))
#define EGL_FUNCTION(type, name)                \
    type name = (type)eglGetProcAddress(#name); \
    CHECK(name)

static uint32_t pixels[PICTURE_PIXELS];

static EGLDeviceEXT find_device(void) {
    EGL_FUNCTION(PFNEGLQUERYDEVICESEXTPROC, eglQueryDevicesEXT);
    EGL_FUNCTION(PFNEGLQUERYDEVICEATTRIBEXTPROC, eglQueryDeviceAttribEXT);
    EGLDeviceEXT all[32];
    EGLint count = 0;
    int wanted;
    OK(sn_device_native(device, &(void *){NULL}, &wanted));
    EGL_OK(eglQueryDevicesEXT(COUNT_OF(all), all, &count));
    for (EGLint i = 0; i < count; i++) {
        EGLAttrib number;
        if (eglQueryDeviceAttribEXT(all[i], EGL_CUDA_DEVICE_NV, &number) && number == wanted)
            return all[i];
    }
    fail_test(__FILE__, __LINE__, "none of EGL's %d devices is the GPU; check __EGL_VENDOR_LIBRARY_FILENAMES", count);
}

static void start(void) {
    need_image_kernels();
    EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, find_device(), NULL);
    EGL_OK(eglInitialize(display, NULL, NULL) && eglBindAPI(EGL_OPENGL_API));
    const EGLint needs[] = {EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, EGL_OPENGL_BIT, EGL_NONE};
    const EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, 4, EGL_CONTEXT_MINOR_VERSION, 5, EGL_NONE};
    EGLConfig config = NULL;
    EGLint count = 0;
    EGL_OK(eglChooseConfig(display, needs, &config, 1, &count) && count == 1);
    EGLContext context = eglCreateContext(display, config, EGL_NO_CONTEXT, version);
    EGL_OK(context && eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context));
    printf("OpenGL %s on %s\n", glGetString(GL_VERSION), glGetString(GL_RENDERER));
}

static GLuint new_gl_buffer(unsigned seed) {
    GLuint name;
    draw_picture(pixels, seed);
    glGenBuffers(1, &name);
    glBindBuffer(GL_ARRAY_BUFFER, name);
    glBufferData(GL_ARRAY_BUFFER, sizeof pixels, pixels, GL_DYNAMIC_DRAW);
    EQUAL(glGetError(), GL_NO_ERROR);
    return name;
}

static const uint32_t *read_gl_buffer(GLuint name) {
    glGetNamedBufferSubData(name, 0, sizeof pixels, pixels);
    EQUAL(glGetError(), GL_NO_ERROR);
    return pixels;
}

/* The texture's last mipmap level holds the picture. */
static GLuint new_gl_texture(int levels, unsigned seed) {
    GLuint name;
    draw_picture(pixels, seed);
    glGenTextures(1, &name);
    glBindTexture(GL_TEXTURE_2D, name);
    glTexStorage2D(GL_TEXTURE_2D, levels, GL_RGBA8, PICTURE_WIDTH << (levels - 1), PICTURE_HEIGHT << (levels - 1));
    glTexSubImage2D(GL_TEXTURE_2D, levels - 1, 0, 0, PICTURE_WIDTH, PICTURE_HEIGHT, GL_RGBA, GL_UNSIGNED_BYTE, pixels);
    EQUAL(glGetError(), GL_NO_ERROR);
    return name;
}

static const uint32_t *read_gl_texture(GLuint name) {
    glGetTextureImage(name, 0, GL_RGBA, GL_UNSIGNED_BYTE, sizeof pixels, pixels);
    EQUAL(glGetError(), GL_NO_ERROR);
    return pixels;
}

/* The kernel is delayed and runs on a second stream, so only the unmap can order it before OpenGL's read. */
TEST(opengl_buffer_is_filled_by_a_kernel) {
    start();
    SN_SCOPED sn_stream other = new_stream();
    GLuint name = new_gl_buffer(1);
    sn_gl gl;
    OK(sn_gl_register_buffer(device, name, NULL, &gl));
    for (unsigned seed = 1; seed <= 2; seed++) {
        SN_SCOPED sn_buffer buffer = {0};
        OK(sn_gl_map_buffer(gl, stream, &buffer));
        EQUAL(size_of(buffer), PICTURE_SIZE);
        EXPECT_PICTURE(pixels_in(buffer), seed);
        delay_stream(other, 50000);
        write_pattern(buffer, seed + 1, other);
        OK(sn_gl_unmap(gl, stream));
        EXPECT_PICTURE(read_gl_buffer(name), seed + 1);
        FAILS(SN_OUT_OF_RANGE, "back to OpenGL", sn_buffer_fill(buffer, 0, stream));
    }
    OK(sn_gl_unregister(gl, PATIENCE));
}

TEST(opengl_texture_is_filled_by_a_kernel) {
    start();
    GLuint name = new_gl_texture(1, 1);
    sn_gl gl;
    SN_SCOPED sn_texture outliving = {0};
    OK(sn_gl_register_image(device, name, GL_TEXTURE_2D, NULL, &gl));
    for (unsigned seed = 1; seed <= 2; seed++) {
        SN_SCOPED sn_array array = {0};
        OK(sn_gl_map_image(gl, stream, &array));
        EXPECT_PICTURE(pixels_seen_in(array), seed);
        if (seed == 1)
            OK(sn_texture_create(array, NULL, &outliving));
        delay_stream(stream, 50000);
        paint(array, seed + 1, stream);
        OK(sn_gl_unmap(gl, stream));
        EXPECT_PICTURE(read_gl_texture(name), seed + 1);
    }
    FAILS(SN_OUT_OF_RANGE, "back to OpenGL", sn_texture_native(outliving, stream, &(uint64_t){0}));
    OK(sn_gl_unregister(gl, PATIENCE));
}

TEST(opengl_mipmap_has_its_format_and_levels) {
    start();
    for (int levels = 1; levels <= 3; levels += 2) {
        sn_gl gl;
        SN_SCOPED sn_array array = {0};
        sn_format format = {sizeof format};
        OK(sn_gl_register_image(device, new_gl_texture(levels, 1), GL_TEXTURE_2D,
                                OPTIONS(sn_gl_options, .read_only = true, .levels = (unsigned)levels), &gl));
        OK(sn_gl_map_image(gl, stream, &array));
        OK(sn_array_describe(array, &format));
        printf("%u x %u x %u, %u of %s, %u levels\n", format.width, format.height, format.depth, format.components,
               sn_element_name(format.element), format.levels);
        CHECK(format.element == SN_U8 && format.components == 4 && format.depth == 0);
        EQUAL(format.width, PICTURE_WIDTH << (levels - 1));
        EQUAL(format.levels, levels);
        memset(pixels, 0, sizeof pixels);
        OK(sn_array_download(pixels, sizeof pixels, PACKED, array, (sn_region){format.levels - 1}, stream));
        EXPECT_PICTURE(pixels, 1);
        OK(sn_gl_unmap(gl, stream));
        OK(sn_gl_unregister(gl, PATIENCE));
    }
}

static __typeof__(driver.cuGraphicsUnregisterResource) real_unregister;
static int unregistered;

static CUresult count_unregistering(CUgraphicsResource resource) {
    CUresult result = real_unregister(resource);
    EQUAL(result, CUDA_SUCCESS);
    unregistered++;
    return result;
}

static bool registering_finishes_a_release(GLuint spare) {
    int before = unregistered;
    sn_gl gl;
    OK(sn_gl_register_buffer(device, spare, NULL, &gl));
    OK(sn_gl_unregister(gl, PATIENCE));
    return unregistered == before + 2;
}

static void *release_without_a_context(void *gl) {
    FAILS(SN_INVALID_ARGUMENT, "OpenGL context", sn_gl_register_buffer(device, 1, NULL, &(sn_gl){0}));
    OK(sn_release(*(sn_gl *)gl));
    return NULL;
}

TEST(opengl_object_is_released_while_mapped_on_another_thread) {
    start();
    GLuint name = new_gl_buffer(1);
    sn_gl gl;
    sn_buffer buffer;
    FAILS(SN_INVALID_ARGUMENT, "object 999", sn_gl_register_buffer(device, 999, NULL, &gl));
    glGetError(); /* The driver may have asked OpenGL about it. */
    OK(sn_gl_register_buffer(device, name, NULL, &gl));
    OK(sn_gl_map_buffer(gl, stream, &buffer));
    join_thread(start_thread(release_without_a_context, &gl));
    write_pattern(buffer, 2, stream);
    OK(sn_release(buffer));
    real_unregister = driver.cuGraphicsUnregisterResource;
    driver.cuGraphicsUnregisterResource = count_unregistering;
    GLuint spare = new_gl_buffer(3);
    EVENTUALLY(registering_finishes_a_release(spare));
    EXPECT_PICTURE(read_gl_buffer(name), 2);
}

static unsigned frames_drawn;

static void draw(GLuint name) {
    EXPECT_PICTURE(read_gl_texture(name), frames_drawn++);
}

TEST(opengl_loop_in_the_manual_draws_each_frame) {
    start();
    GLuint name = new_gl_texture(1, 9);
    sn_gl gl;
    sn_kernel render = paint_kernel;
    sn_launch_config config = {sizeof config, .grid = {PICTURE_HEIGHT}, .block = {PICTURE_WIDTH}};
    unsigned frames = 3;
#include "manual/opengl.1.c"
    EQUAL(frames_drawn, frames);
}
