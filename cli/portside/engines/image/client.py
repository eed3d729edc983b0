from portside.engines.image import ImageBuilder


class ImageCli(ImageBuilder):
    has_image = ImageBuilder.exists
